// ONNX's quantized operators. Each is lowered to quantize and dequantize nodes round an ordinary
// floating-point GEMM, which is right as it stands. The compiler then recognizes that pattern and
// runs it on integers (compiler/precision/integer_gemms.cpp).
#include <cmath>

#include "core/dtype.h"
#include "core/integer_range.h"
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

// Shapes a scale or a zero point to broadcast against x. It may have one entry for the whole
// tensor, one for each index along the axis, or one for each block of indices there.
Tensor broadcastable(const Tensor& values, const Tensor& x, int64_t axis, int64_t block = 0) {
  if (!values.defined()) return 0;
  if (block > 0) return narrow(repeat_each(values, axis, block), axis, 0, x.dim(axis));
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

Tensor lower_quantize(const Node& node) {
  node.ignore({"saturate"});  // only for the float8 types
  const Tensor scale = parameter_of(node, 1);
  const DType precision = node.dtype("precision", floating_type(scale.dtype()));
  const DType dtype =
      node.dtype("output_dtype", node.has_input(2) ? node.input(2).dtype() : DType::uint8);
  if (precision == DType::float32)
    return quantize(node.input(0), scale, parameter_of(node, 2), dtype);
  const Tensor ratio = cast(
      as_float32(cast(node.input(0), precision)) / as_float32(cast(scale, precision)), precision);
  return round_and_saturate(as_float32(ratio), parameter_of(node, 2), dtype);
}

Tensor lower_dequantize(const Node& node) {
  const Tensor scale = parameter_of(node, 1);
  return dequantize(as_graph_constant(node.input(0)), scale, parameter_of(node, 2),
                    node.dtype("output_dtype", floating_type(scale.dtype())));
}

Outputs lower_dynamic_quantize(const Node& node) {
  const Tensor x = node.input(0);
  const Tensors extremes = min_max(x);
  const Tensor low = minimum(extremes[0], 0);
  const Tensor span = maximum(extremes[1], 0) - low;
  const Tensor scale = where(eq(span, 0), 1, span / 255);
  const Tensor zero_point = round_and_saturate(-low / scale, 0, DType::uint8);
  return {{quantize(x, scale, zero_point, DType::uint8)}, {scale}, {zero_point}};
}

// In float64, which holds a GEMM's integer sums exactly, and has a fast kernel.
Tensor minus_zero_point(const Node& node, size_t index, size_t zero_point_index, int64_t axis,
                        DType dtype = DType::float64) {
  const Tensor x = node.input(index);
  return dequantize(as_graph_constant(x), 1,
                    broadcastable(node.optional_input(zero_point_index), x, axis), dtype);
}

// `b` is the second factor's position. One that is not constant, as in attention, cannot run on the
// integer kernels; but float32 is exact too while 255 * 255 * K is at most 2^24.
Tensor integer_matmul(const Node& node, size_t b, size_t b_zero_point) {
  const bool is_short = node.input(0).rank() > 0 && surely_less(node.input(0).dim(-1), 259);
  const DType dtype = is_traced(node.input(b)) && is_short ? DType::float32 : DType::float64;
  return matmul(minus_zero_point(node, 0, 2, -2, dtype),
                minus_zero_point(node, b, b_zero_point, -1, dtype));
}

Tensor integer_conv(const Node& node, const Tensor& x, const Tensor& weights, const Tensor& bias) {
  node.ignore({"kernel_shape"});
  const Shape shape = weights.shape();
  if (shape.size() < 3) fail("the weights {} have no window axes", shape);
  return conv(x, weights, bias, read_sliding(node, x.shape(), {shape.begin() + 2, shape.end()}),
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

Tensor saturating_cast(const Tensor& x, DType dtype) {
  const auto [lowest, highest] = range_of(dtype);
  return cast(clamp(x, lowest, highest), dtype);
}

void add_quantization_lowerings(Lowerings& table) {
  table["ConvInteger"] = one_output([](const Node& node) {
    return cast(
        integer_conv(node, minus_zero_point(node, 0, 2, 1), minus_zero_point(node, 1, 3, 0), {}),
        DType::int32);
  });
  table["DequantizeLinear"] = one_output(lower_dequantize);
  table["DynamicQuantizeLinear"] = lower_dynamic_quantize;
  table["MatMulInteger"] =
      one_output([](const Node& node) { return cast(integer_matmul(node, 1, 3), DType::int32); });
  table["QLinearConv"] = one_output([](const Node& node) {
    return requantize(node,
                      integer_conv(node, minus_zero_point(node, 0, 2, 1),
                                   minus_zero_point(node, 3, 5, 0), node.optional_input(8)),
                      1, 1);
  });
  table["QLinearMatMul"] = one_output(
      [](const Node& node) { return requantize(node, integer_matmul(node, 3, 5), -2, -1); });
  table["QuantizeLinear"] = one_output(lower_quantize);
}

}  // namespace upslope::onnx
