// Generates a GPU kernel's source. A kernel is a fixed body with macros in it; its `prepare`
// defines those macros and names the operands through a Source. Sizes and strides are passed as
// arguments, so that one compiled kernel serves many shapes.
#pragma once

#include <optional>

#include "kernels/gpu/device.h"
#include "kernels/kernel.h"
#include "kernels/loop_nest.h"
#include "kernels/program.h"

namespace upslope::gpu {

// Which of a Launch's addresses an operand lies at.
struct Slot {
  enum Area : uint8_t { input, output, scratch } area = input;
  size_t index = 0;
  int64_t offset = 0;  // in bytes

  Address in(const Launch& launch) const;
};

struct Operand {
  Slot slot;
  Layout layout;
};

std::vector<Operand> inputs_of(const Operands& operands);
inline Operand output_of(const Operands& operands, size_t index = 0) {
  return {{Slot::output, index}, operands.outputs[index]};
}

// One compiled kernel with its arguments.
struct Dispatch {
  void* kernel = nullptr;
  int64_t groups = 0;
  std::vector<Slot> slots;
  std::vector<int64_t> values;
  bool can_fault = false;
};

// A kernel that launches the dispatches in order. Null if any of them is missing.
KernelPtr sequence_of(const std::vector<std::optional<Dispatch>>& dispatches,
                      size_t scratch_bytes = 0);

class Source {
 public:
  // A specialized kernel's source follows its operands' ranks and broadcasting, so that it serves
  // fewer calls, but needs fewer arguments.
  explicit Source(const Operands& operands, bool is_specialized = false)
      : device_(static_cast<GpuDevice&>(*operands.gpu)), is_specialized_(is_specialized) {}

  // Each declares a name that the body can use. An operand's name points to its first element.
  void add_operand(const std::string& name, const Operand& operand);
  void add_value(const std::string& name, int64_t value);
  void define(std::string_view macro, std::string_view text);
  void add_fault_flag() { can_fault_ = true; }

  // Statements that add to each variable its operand's offset at that iteration of the loops.
  std::string offsets_at(const std::string& iteration, const LoopNest& loops,
                         std::span<const std::string> variables);
  // Statements that declare `result`, as the program's value.
  std::string evaluate(const Program& program, DType compute, std::span<const std::string> inputs,
                       std::string_view result);
  // Statements that declare the array `name`_values, with `width` elements from `name`_at on.
  std::string load_vector(const std::string& name, DType dtype, int64_t width, int64_t stride);
  // The reverse, for adjacent elements.
  std::string store_vector(const std::string& name, DType dtype, int64_t width);

  // Compiles `body`, with `functions` in front of it. Gives nothing if the device cannot run the
  // kernel: it needs float64, has too many arguments or groups, or does not fit a group.
  std::optional<Dispatch> finish(int64_t groups, std::string_view body,
                                 std::string_view functions = "");

 private:
  // Declares a vector type of four elements, and returns an `if` that tests its alignment.
  std::string if_aligned(const std::string& name, DType dtype);

  GpuDevice& device_;
  bool is_specialized_;
  Dispatch dispatch_;
  std::string macros_;
  std::string declarations_;
  int64_t largest_ = 0;  // of all sizes and offsets, which decides the width of Index
  bool can_fault_ = false;
};

// The work groups for one thread per item, but no more than fill any device. FOR_EACH loops over
// the remaining items.
int64_t groups_for(int64_t count);

// How many neighbours a thread takes along the innermost loop: 4, as one vector, if it can.
int64_t vector_width(const LoopAxis& innermost, int64_t count);

}  // namespace upslope::gpu
