// What several families of lowerings use.
#pragma once

#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "ops/conv/window.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope::onnx {

// Casts to float32, or keeps float64.
inline Tensor widened(const Tensor& x) { return cast(x, compute_type(floating_type(x.dtype()))); }

// Applies a formula to each element as one program, so 16-bit floats are rounded only once.
template <typename Formula>
Tensor apply_formula(const char* name, const Tensor& x, const Formula& formula) {
  return elementwise(make_program<1>(name, formula), {x}, x.dtype());
}

// An activation by its operator's name. `next` gives its parameters in turn, by name and default.
using NextParameter = FunctionRef<double(const char*, double)>;
Tensor activate(const std::string& name, const Tensor& x, NextParameter next);
// That activation of the node's first input, with the node's attributes as its parameters.
Tensor lower_activation(const Node& node, const std::string& name);

// x, plus that input if the node has it.
inline Tensor plus_input(const Tensor& x, const Node& node, size_t index) {
  return node.has_input(index) ? x + node.input(index) : x;
}

// For an operator that only moves the elements of its first input. Those may be named sizes: their
// codes move like any other integers.
template <typename Move>
Lowering moving(Move move) {
  return [move](const Node& node) -> Outputs {
    const Operand& x = node.operand(0);
    const Tensor moved = move(node, x.tensor);
    if (!x.holds_sizes) return {{moved}};
    if (is_traced(moved)) return {{move(node, x.data())}};
    return {sizes_operand(Operand{moved, true}.sizes(), moved.sizes(), x.declared)};
  };
}

// The list, or an error that names it.
Shape required(const std::optional<Shape>& sizes, std::string_view name);

// For each of `rank` axes, whether a list that depends on data names it.
Tensor axes_mask(const Tensor& axes, int64_t rank);
// The shape without those axes.
Shape shape_without(const Shape& shape, const Tensor& axes);
// x reshaped to [all before, the axis, all after], for an axis that depends on data.
Tensor around_axis(const Tensor& x, const Tensor& axis);

// The strides, dilations and pads for an input of that shape.
Sliding read_sliding(const Node& node, const Shape& input, const Shape& window);

// Conv and Gemm, without what ONNX Runtime fuses onto them.
Tensor lower_conv(const Node& node);
Tensor lower_gemm(const Node& node);

// Pools x over the window that the node's attributes describe.
Tensor average_pool_of(const Node& node, const Tensor& x);
Tensor max_pool_of(const Node& node, const Tensor& x);

// For Slice and DynamicSlice. The bounds are attributes before the opset `moved_in`.
Tensor lower_slice(const Node& node, Tensor x, int64_t moved_in);

// For com.microsoft.DynamicQuantizeLSTM.
Lowering dynamically_quantized_lstm();

// For com.microsoft.GroupQueryAttention.
Outputs lower_group_query_attention(const Node& node);

// The score program that keeps scores within `cap` of 0. The identity unless that is positive.
ProgramPtr softcap_program(double cap);

// [batch, length, heads * width] to [batch, heads, length, width], and back.
Tensor split_heads(const Tensor& x, Dim heads);
Tensor merge_heads(const Tensor& x);

// For Resize, and for Upsample.
Tensor lower_resize(const Node& node);

// Casts whole numbers to an integer type, stopping at its ends.
Tensor saturating_cast(const Tensor& x, DType dtype);

}  // namespace upslope::onnx
