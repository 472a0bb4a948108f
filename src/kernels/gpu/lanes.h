// What the GPU's reducing kernels share. A work group handles several outputs, with `lanes` threads
// for each. A lane accumulates every lanes-th element into a State, and a tree then merges the
// lanes' states. If there are too few outputs to fill the device, `splits` groups divide each
// output between them, and a later launch merges their partial states.
#pragma once

#include "kernels/gpu/source.h"
#include "kernels/problems.h"

namespace upslope::gpu {

// How a launch divides the work among its threads.
struct Grid {
  int64_t outputs = 0;
  int64_t length = 0;  // the iterations that one output takes
  // The innermost axis is not reduced. Neighbouring threads then take neighbouring outputs, so that
  // their loads coalesce.
  bool is_strided = false;
  int64_t lanes = 1;
  int64_t splits = 1;

  int64_t groups() const { return ceil_div(outputs, kGroupSize / lanes) * splits; }
};

Grid grid_for(int64_t outputs, int64_t length, bool is_strided, bool may_split);

// The axes that stay and those that are reduced, each in the order in which `layout` holds them.
struct SortedAxes {
  SortedAxes(const Layout& layout, const Ints& axes);

  Ints kept;
  Ints reduced;
  bool is_strided = false;  // as in Grid
};

// Declares the grid's fields by their names. Returns the statements that begin the kernel's body,
// which find the thread's `output`, `split` and `lane`.
std::string add_grid(Source& source, const Grid& grid);

// Declares State, which has a `value` and an `extra` of those types, and state_of(value, extra).
std::string state_declarations(DType value, DType extra);
// An expression for the State of no elements.
std::string identity_state(Reduction kind, DType compute);
// Declares a function of that name, which merges two States.
std::string merge_function(std::string_view name, Reduction kind, DType compute);

// Statements that merge the variable `state` of all lanes into the first lane's, or with `to_all`
// into every lane's. They need an array `SHARED State states[GROUP_SIZE]`, and all threads.
std::string merge_lanes(std::string_view state, std::string_view function, bool to_all);

}  // namespace upslope::gpu
