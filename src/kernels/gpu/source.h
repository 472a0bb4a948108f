// Puts a kernel together. Sizes and strides are its arguments, so one source serves many shapes.
#pragma once

#include <optional>

#include "kernels/gpu/device.h"
#include "kernels/kernel.h"
#include "kernels/loop_nest.h"
#include "kernels/program.h"

namespace upslope::gpu {

// Where in a launch an operand is.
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

// Null if a dispatch is missing.
KernelPtr sequence_of(const std::vector<std::optional<Dispatch>>& dispatches,
                      size_t scratch_bytes = 0);

class Source {
 public:
  explicit Source(const Operands& operands) : device_(static_cast<GpuDevice&>(*operands.gpu)) {}

  // These make a name that the body can use. An operand's is a pointer to its first element.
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
  std::string load_run(const std::string& name, DType dtype, int64_t width, int64_t stride);
  // The reverse, for adjacent elements.
  std::string store_run(const std::string& name, DType dtype, int64_t width);

  // Nothing if the device cannot take such a kernel. `functions` come before it.
  std::optional<Dispatch> finish(int64_t groups, std::string_view body,
                                 std::string_view functions = "");

 private:
  std::string as_quad(const std::string& name, DType dtype);

  GpuDevice& device_;
  Dispatch dispatch_;
  std::string macros_;
  std::string declarations_;
  int64_t largest_ = 0;
  bool can_fault_ = false;
};

// Enough groups for one thread each, up to what fills any device; FOR_EACH covers the rest.
int64_t groups_for(int64_t count);

// How many neighbours a thread takes along the innermost loop: 4, as one vector, if it can.
int64_t vector_width(const LoopAxis& innermost, int64_t count);

}  // namespace upslope::gpu
