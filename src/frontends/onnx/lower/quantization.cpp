// ONNX's quantized operators. Each is lowered to quantize and dequantize nodes round an ordinary
// floating-point GEMM, which is right as it stands. The compiler then recognizes that pattern and
// runs it on integers (compiler/precision/integer_gemms.cpp).
#include "frontends/onnx/lower/quantization.h"

#include <cmath>

#include "core/dtype.h"
#include "core/integer_range.h"
#include "frontends/onnx/lower/casts.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "graph/builder.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Tensor as_float32(const Tensor& x) { return cast(x, DType::float32); }

void check_blocks(const Tensor& factors, const Tensor& x, int64_t axis, int64_t block) {
  Shape blocks = x.shape();
  Dim& count = blocks[wrap_axis("quantize", axis, x.rank())];
  count = ceil_div(count, block);
  if (!may_be_equal(factors.shape(), blocks))
    fail("the scales or zero points are {}, but blocks of {} need {}", factors.shape(), block,
         blocks);
}

// Shapes a scale or a zero point to broadcast against x. It may have one entry for the whole
// tensor, one for each index along the axis, or one for each block of indices there.
Tensor broadcastable(const Tensor& values, const Tensor& x, int64_t axis, int64_t block = 0) {
  if (!values.defined()) return 0;
  if (block > 0) {
    check_blocks(values, x, axis, block);
    return index_select(values, axis, floor_divide(arange(x.dim(axis)), block));
  }
  if (product(values.shape()) == 1) return reshape(values, {});
  return values.rank() > 1 ? values
                           : along_axis(values, wrap_axis("quantize", axis, x.rank()), x.rank());
}

Tensor round_and_saturate(const Tensor& x, const Tensor& zero_point, DType dtype) {
  return quantize(x, 1, zero_point, dtype);
}

// An operator on a plain constant would run at once, but weights must reach the compiler as
// integers.
Tensor as_graph_constant(const Tensor& x) {
  auto* builder = dynamic_cast<GraphBuilder*>(tracer());
  return builder != nullptr && !is_traced(x) && x.rank() > 1 ? builder->add_constant(x) : x;
}

Tensor parameter_of(const Node& node, size_t index) {
  return broadcastable(node.optional_input(index), node.input(0), node.integer("axis", 1),
                       node.integer("block_size", 0));
}

// A matrix of weights in blocks stays packed, for the compiler to join to the node that reads it.
// Undefined for anything else.
Tensor dequantize_packed(const Node& node) {
  const int64_t block = node.integer("block_size", 0);
  const Tensor x = node.input(0);
  if (block <= 0 || x.rank() != 2) return {};
  const int64_t axis = node.axis(1, 2);
  const auto by_channel = [&](size_t index) -> Tensor {
    if (!node.has_input(index)) return 0;
    if (index > 0) check_blocks(node.input(index), x, axis, block);
    return movedim(GraphBuilder::known_value(node.input(index)), axis, 1);
  };
  const NarrowType* type = find_narrow_type(node.operand(0).narrow_type);
  std::optional<BlockWeights> weights = as_block_weights(
      {by_channel(0), by_channel(1), by_channel(2)}, type != nullptr ? type->bits : 8, block);
  if (!weights) return {};
  weights->codes = as_graph_constant(weights->codes);
  return movedim(block_rows(*weights), 1, axis);
}

// The code of QuantizeLinear's result type.
int64_t quantized_type(const Node& node) {
  const int64_t stated = node.integer("output_dtype", 0);
  if (stated != 0) return stated;
  return node.has_input(2) ? declared_type(node.operand(2)) : element_type_of(DType::uint8);
}

// In float64, which holds a GEMM's integer sums exactly, and has a fast kernel.
Tensor minus_zero_point(const Tensor& x, const Tensor& zero_point, int64_t axis,
                        DType dtype = DType::float64) {
  return dequantize(as_graph_constant(x), 1, broadcastable(zero_point, x, axis), dtype);
}

// `b` is the second factor's position. One that is not constant, as in attention, cannot run on the
// integer kernels; but float32 is exact too while 255 * 255 * K is at most 2^24.
Tensor integer_matmul(const Node& node, size_t b, size_t b_zero_point) {
  const bool is_short = node.input(0).rank() > 0 && surely_less(node.input(0).dim(-1), 259);
  const DType dtype = is_traced(node.input(b)) && is_short ? DType::float32 : DType::float64;
  return matmul(minus_zero_point(node.input(0), node.optional_input(2), -2, dtype),
                minus_zero_point(node.input(b), node.optional_input(b_zero_point), -1, dtype));
}

// `w` is the weights' position.
Tensor integer_conv(const Node& node, const Tensor& x, size_t w, size_t w_zero_point,
                    const Tensor& bias) {
  node.ignore({"kernel_shape"});
  const Shape shape = node.input(w).shape();
  if (shape.size() < 3) fail("the weights {} have no window axes", shape);
  return conv(minus_zero_point(x, node.optional_input(2), 1),
              minus_zero_point(node.input(w), node.optional_input(w_zero_point), 0), bias,
              read_sliding(node, x.shape(), {shape.begin() + 2, shape.end()}),
              node.integer("group", 1));
}

// The inputs of both QLinear operators start with x, its scale and zero point; the weights, their
// scale and zero point; and the output's scale and zero point.
Tensor requantize(const Node& node, const Tensor& sums, int64_t row_axis, int64_t column_axis) {
  const Tensor scale = as_float32(broadcastable(node.input(1), sums, row_axis)) *
                       as_float32(broadcastable(node.input(4), sums, column_axis)) /
                       as_float32(node.scalar_input(6));
  return round_and_saturate(as_float32(sums) * scale, node.scalar_input(7), node.input(7).dtype());
}

}  // namespace

Tensor dequantized(const Quantized& x, int64_t axis) {
  if (!is_integer(x.values.dtype()))
    fail("a quantized tensor must hold integers, not {}", x.values.dtype());
  return dequantize(as_graph_constant(x.values),
                    x.scale.defined() ? broadcastable(x.scale, x.values, axis) : 1,
                    broadcastable(x.zero_point, x.values, axis), DType::float32);
}

Quantized quantize_dynamically(const Tensor& x) {
  const Tensors extremes = min_max(x);
  const Tensor low = minimum(extremes[0], 0);
  const Tensor span = maximum(extremes[1], 0) - low;
  const Tensor scale = where(eq(span, 0), 1, span / 255);
  const Tensor zero_point = round_and_saturate(-low / scale, 0, DType::uint8);
  return {quantize(x, scale, zero_point, DType::uint8), scale, zero_point};
}

Tensor quantized_matmul(const Quantized& a, const Quantized& b) {
  return matmul(dequantized(a, -2), dequantized(b, -1));
}

Tensor qlinear_conv(const Node& node, const Tensor& x) {
  return requantize(node, integer_conv(node, x, 3, 5, node.optional_input(8)), 1, 1);
}

Outputs lower_quantize(const Node& node) {
  node.ignore({"saturate"});  // only for the float8 types
  Tensor x = node.input(0);
  Tensor scale = parameter_of(node, 1);
  const Tensor zero_point = parameter_of(node, 2);
  const DType precision = node.dtype("precision", floating_type(scale.dtype()));
  if (precision != DType::float32) {
    x = as_float32(
        cast(as_float32(cast(x, precision)) / as_float32(cast(scale, precision)), precision));
    scale = 1;
  }
  const int64_t code = quantized_type(node);
  const NarrowType* type = find_narrow_type(code);
  if (type == nullptr) return {{quantize(x, scale, zero_point, dtype_from(code))}};
  if (holds_only_powers_of_two(*type)) fail("quantizing to FLOAT8E8M0 is not supported");
  // The compiler takes a quantize node to span its whole type, so the clamp is a node of its own.
  const Tensor y =
      is_floating(type->carrier)
          ? round_to_narrow_float(node, as_float32(x) / scale + zero_point, *type)
          : clamp(quantize(x, scale, zero_point, type->carrier), static_cast<int64_t>(type->lowest),
                  static_cast<int64_t>(type->highest));
  return {{.tensor = y, .narrow_type = type->code}};
}

Tensor lower_dequantize(const Node& node) {
  const DType dtype = node.dtype("output_dtype", floating_type(node.input(1).dtype()));
  if (const Tensor rows = dequantize_packed(node); rows.defined()) return cast(rows, dtype);
  return dequantize(as_graph_constant(node.input(0)), parameter_of(node, 1), parameter_of(node, 2),
                    dtype);
}

Tensor saturating_cast(const Tensor& x, DType dtype) {
  const auto [lowest, highest] = range_of(dtype);
  return cast(clamp(x, lowest, highest), dtype);
}

void add_quantization_lowerings(Lowerings& table) {
  table["ConvInteger"] = one_output([](const Node& node) {
    return cast(integer_conv(node, node.input(0), 1, 3, {}), DType::int32);
  });
  table["DequantizeLinear"] = one_output(lower_dequantize);
  table["DynamicQuantizeLinear"] = [](const Node& node) {
    const auto [values, scale, zero_point] = quantize_dynamically(node.input(0));
    return Outputs{{values}, {scale}, {zero_point}};
  };
  table["MatMulInteger"] =
      one_output([](const Node& node) { return cast(integer_matmul(node, 1, 3), DType::int32); });
  table["QLinearConv"] =
      one_output([](const Node& node) { return qlinear_conv(node, node.input(0)); });
  table["QLinearMatMul"] = one_output(
      [](const Node& node) { return requantize(node, integer_matmul(node, 3, 5), -2, -1); });
  table["QuantizeLinear"] = lower_quantize;
}

}  // namespace upslope::onnx
