// Elementwise programs and reductions over one iteration space, which one kernel computes together.
#pragma once

#include <optional>
#include <vector>

#include "kernels/problems.h"

namespace upslope {

// Runs a program on its operands, which broadcast together, and may then reduce the result. Values
// are numbered: first the kernel's inputs, and then the results of each step in turn.
struct FusedStep {
  ProgramPtr program;
  Ints operands;
  // The result is converted to this type, even if only later steps read it.
  DType dtype = DType::float32;
  // sum, mean, max, min or exp_sum. The reduced axes are kept, with size 1.
  std::optional<Reduction> reduction;
  Ints axes;  // sorted

  int result_count() const { return reduction == Reduction::exp_sum ? 2 : 1; }
};

// A row is the elements along `row_axes`. A reduction's operands broadcast to `sizes`. Any other
// step gives either `sizes`, or one value for each row.
struct FusedProblem {
  Ints sizes;
  // Sorted. A reduction over other axes is a sum or a mean that no step reads.
  Ints row_axes;
  DType compute = DType::float32;  // of every step: float32 or float64
  std::vector<FusedStep> steps;
  Ints results;  // the value that each output gets; never an input
};

}  // namespace upslope
