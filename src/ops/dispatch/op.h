// One operator, one definition: eager calls, graph building, constant folding and the runtime all
// go through the same Op.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include "core/tensor.h"
#include "kernels/kernel.h"
#include "ops/dispatch/attrs.h"

namespace upslope {

using TensorTypes = SmallVector<TensorType, 3>;
using TensorSpan = std::span<const Tensor>;
using TensorList = std::initializer_list<Tensor>;

// Where a view lies, relative to the tensor that it is taken from.
struct View {
  Layout layout;
  int64_t offset = 0;  // in elements
};

// A primitive has a shape rule, and a kernel or a view. A composite has a body, and may add a
// shape rule and a kernel that must agree with it.
struct Op {
  std::string_view name;
  size_t min_inputs = 1;
  size_t max_inputs = min_inputs;
  // For a composite with a shape rule or a kernel: every attribute that those know. A node from a
  // file that has any other runs its stored body instead.
  std::array<std::string_view, 10> attributes{};

  // Checks everything that the kernel relies on: its arguments may come from a stranger's file.
  TensorTypes (*shape_rule)(std::span<const TensorType> inputs, const Attrs& attrs) = nullptr;
  Tensors (*body)(TensorSpan inputs, const Attrs& attrs) = nullptr;

  // Never asked for outputs that are all empty. A composite's may return null to run the body.
  KernelPtr (*kernel)(const Operands& operands, const Attrs& attrs) = nullptr;
  // Returns nothing if it needs a contiguous input.
  std::optional<View> (*view)(const Layout& input, const Ints& sizes, const Attrs& attrs) = nullptr;
  // The order in memory that suits the kernel's outputs, if not row-major.
  Ints (*output_order)(std::span<const Layout> inputs, const Ints& sizes,
                       const Attrs& attrs) = nullptr;

  // What reports call a node, if the name says too little.
  std::string (*label)(const Attrs& attrs) = nullptr;
  // For profiles of the operators that are bound by arithmetic.
  int64_t (*multiply_adds)(const Operands& operands) = nullptr;
  // The compiler replaces such a composite by its body, so that the pieces can fold and fuse.
  bool is_inlined = false;
  bool needs_contiguous_inputs = false;
  // False if it must run on each run of a model, even with constant inputs.
  bool can_fold = true;
  // Whether `kernel` heeds `operands.gpu`. If not, a GPU runs the body, or else goes through the
  // CPU.
  bool has_gpu_kernel = false;
};

// Makes operators known by name, which is how .om files refer to them.
struct OpRegistration {
  OpRegistration(std::initializer_list<const Op*> ops);
};
const Op* find_op(std::string_view name);

std::string label_of(const Op& op, const Attrs& attrs);
void check_input_count(const Op& op, size_t count);
TensorTypes infer_types(const Op& op, std::span<const TensorType> inputs, const Attrs& attrs);

// The inputs' layouts, and dense ones for the outputs.
Operands lay_out_operands(const Op& op, Layouts inputs, const Attrs& attrs);
// Null if the operator's body must run instead.
KernelPtr prepare_kernel(const Op& op, const Operands& operands, const Attrs& attrs);

}  // namespace upslope
