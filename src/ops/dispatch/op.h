// One operator, one definition: eager calls, graph building, constant folding and the runtime all
// go through the same Op.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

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

// Whether an operator ends in an epilogue: an elementwise program, in its attribute `epilogue`,
// that takes the operator's own result and then the inputs that follow the operator's own.
enum class EpilogueKind : uint8_t {
  none,
  keeps_dtype,
  sets_dtype,  // the attribute `dtype` gives the type in which the program's result is stored
};

// The indices from `start` to `start + length` along one axis.
struct AxisSlice {
  int64_t axis = 0;
  Dim start;
  Dim length;

  bool operator==(const AxisSlice&) const = default;
};

// The call that computes just one slice of an operator's output. Each input is cut to the same
// slice, with its axes aligned as in broadcasting, unless it is one of `whole_inputs`.
struct SlicedCall {
  Attrs attrs;
  Ints whole_inputs;  // the positions of those that every slice needs in full, such as weights
};

// The slice rule of an operator that works along the last axis, on each row by itself.
std::optional<SlicedCall> slice_by_rows(std::span<const TensorType> inputs, const Attrs& attrs,
                                        const Shape& output, const AxisSlice& slice);

// A primitive has a shape rule, and a kernel or a view. A composite has a body, and may add a
// shape rule and a kernel that must agree with it.
struct Op {
  std::string_view name;
  size_t min_inputs = 1;
  size_t max_inputs = min_inputs;
  // For a composite with a shape rule or a kernel: every attribute that those know. A node from a
  // file that has any other runs its stored body instead.
  std::array<std::string_view, 10> attributes{};

  // Checks everything that the kernel relies on: its arguments may come from an untrusted file.
  TensorTypes (*shape_rule)(std::span<const TensorType> inputs, const Attrs& attrs) = nullptr;
  Tensors (*body)(TensorSpan inputs, const Attrs& attrs) = nullptr;

  // Not called if every output is empty. A composite may return null, and its body then runs.
  KernelPtr (*kernel)(const Operands& operands, const Attrs& attrs) = nullptr;
  // For an operator that copies nothing. Returns nothing if the input must be made contiguous.
  std::optional<View> (*view)(const Layout& input, const Ints& sizes, const Attrs& attrs) = nullptr;
  // The order in memory that suits the kernel's outputs, if not row-major.
  Ints (*output_order)(std::span<const Layout> inputs, const Ints& sizes,
                       const Attrs& attrs) = nullptr;

  // What reports call a node, such as "conv+relu", where `name` alone says too little.
  std::string (*label)(const Attrs& attrs) = nullptr;
  // The cost of an operator that is bound by arithmetic, for profiles and for FoldBudget.
  int64_t (*multiply_adds)(const Operands& operands) = nullptr;

  // The rest are traits: what the compiler and the runtime may assume about the operator.

  // The compiler replaces such a composite by its body, so that the pieces can fold and fuse.
  bool is_inlined = false;
  // The kernel is given row-major inputs, which are copied if need be.
  bool needs_contiguous_inputs = false;
  // False if it must run on each run of a model, even with constant inputs.
  bool can_fold = true;
  // Whether `kernel` can prepare for `operands.gpu`. If not, a GPU runs the body, or else has the
  // CPU run the kernel on copies.
  bool has_gpu_kernel = false;
  // The input that holds a layer's weights or table, which a lower precision may round.
  std::optional<size_t> weights_input;
  EpilogueKind epilogue = EpilogueKind::none;
  // `output` is the shape of the first output; any others have its rank. Returns nothing if the
  // slice depends on the inputs outside it, as along the axis of a softmax.
  std::optional<SlicedCall> (*slice_rule)(std::span<const TensorType> inputs, const Attrs& attrs,
                                          const Shape& output, const AxisSlice& slice) = nullptr;
  // Whether the kernel may be given one buffer, in one layout, as both that input and that output.
  // An operator that has this rule writes its outputs in any dense layout that it is asked for.
  bool (*can_overwrite)(const Attrs& attrs, size_t input, size_t output) = nullptr;
};

// Makes operators known by name, which is how .om files refer to them.
struct OpRegistration {
  OpRegistration(std::initializer_list<const Op*> ops);
};
// Null if no operator has that name.
const Op* find_op(std::string_view name);
// Every registered operator, in the order of their names.
std::vector<const Op*> registered_ops();

std::string label_of(const Op& op, const Attrs& attrs);
void check_input_count(const Op& op, size_t count);
// Runs the shape rule, and checks the number of inputs and the outputs' ranks and sizes.
TensorTypes infer_types(const Op& op, std::span<const TensorType> inputs, const Attrs& attrs);

// The inputs' layouts, and dense ones for the outputs.
Operands lay_out_operands(const Op& op, Layouts inputs, const Attrs& attrs);
// Null if the operator's body must run instead.
KernelPtr prepare_kernel(const Op& op, const Operands& operands, const Attrs& attrs);

}  // namespace upslope
