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

Tensor real(const Tensor& x) { return cast(x, DType::float32); }

// A scale or a zero point, for the whole tensor, each index along an axis, or each block there.
Tensor spread(const Tensor& values, const Tensor& x, int64_t axis, int64_t block = 0) {
  if (!values.defined()) return 0;
  if (block > 0) return narrow(repeat_each(values, axis, block), axis, 0, x.dim(axis));
  if (product(values.shape()) == 1) return reshape(values, {});
  return values.rank() > 1 ? values
                           : along_axis(values, wrap_axis("quantize", axis, x.rank()), x.rank());
}

Tensor saturate(const Tensor& x, const Tensor& zero, DType dtype) {
  return quantize(x, 1, zero, dtype);
}

// Weights must reach the compiler as the integers that they are.
Tensor unfolded(const Tensor& x) {
  auto* builder = dynamic_cast<GraphBuilder*>(tracer());
  return builder != nullptr && !is_traced(x) && x.rank() > 1 ? builder->add_constant(x) : x;
}

Tensor parameter_of(const Node& node, size_t index) {
  return spread(node.optional_input(index), node.input(0), node.integer("axis", 1),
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
  const Tensor ratio =
      cast(real(cast(node.input(0), precision)) / real(cast(scale, precision)), precision);
  return saturate(real(ratio), parameter_of(node, 2), dtype);
}

Tensor lower_dequantize(const Node& node) {
  const Tensor scale = parameter_of(node, 1);
  return dequantize(unfolded(node.input(0)), scale, parameter_of(node, 2),
                    node.dtype("output_dtype", floating_type(scale.dtype())));
}

Outputs lower_dynamic_quantize(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor low = minimum(amin(x), 0);
  const Tensor span = maximum(amax(x), 0) - low;
  const Tensor scale = where(eq(span, 0), 1, span / 255);
  const Tensor zero = saturate(-low / scale, 0, DType::uint8);
  return {{quantize(x, scale, zero, DType::uint8)}, {scale}, {zero}};
}

// float64 holds these sums exactly, and has a tiled kernel.
Tensor centred(const Node& node, size_t index, size_t zero_index, int64_t axis) {
  const Tensor x = node.input(index);
  return dequantize(unfolded(x), 1, spread(node.optional_input(zero_index), x, axis),
                    DType::float64);
}

Tensor integer_conv(const Node& node, const Tensor& x, const Tensor& weights, const Tensor& bias) {
  node.ignore({"kernel_shape"});
  const Shape shape = weights.shape();
  if (shape.size() < 3) fail("the weights {} have no window axes", shape);
  return conv(x, weights, bias, read_sliding(node, x.shape(), {shape.begin() + 2, shape.end()}),
              node.integer("group", 1));
}

// The inputs of both QLinear operators start: x, scale, zero, weights, scale, zero, scale, zero.
Tensor requantize(const Node& node, const Tensor& sums, int64_t row_axis, int64_t column_axis) {
  const Tensor scale = real(spread(node.input(1), sums, row_axis)) *
                       real(spread(node.input(4), sums, column_axis)) / real(node.scalar_input(6));
  return saturate(real(sums) * scale, node.scalar_input(7), node.input(7).dtype());
}

}  // namespace

Tensor saturating_cast(const Tensor& x, DType dtype) {
  const auto [lowest, highest] = range_of(dtype);
  return cast(clamp(x, lowest, highest), dtype);
}

void add_quantization_lowerings(Lowerings& table) {
  table["ConvInteger"] = one_output([](const Node& node) {
    return cast(integer_conv(node, centred(node, 0, 2, 1), centred(node, 1, 3, 0), {}),
                DType::int32);
  });
  table["DequantizeLinear"] = one_output(lower_dequantize);
  table["DynamicQuantizeLinear"] = lower_dynamic_quantize;
  table["MatMulInteger"] = one_output([](const Node& node) {
    return cast(matmul(centred(node, 0, 2, -2), centred(node, 1, 3, -1)), DType::int32);
  });
  table["QLinearConv"] = one_output([](const Node& node) {
    return requantize(
        node,
        integer_conv(node, centred(node, 0, 2, 1), centred(node, 3, 5, 0), node.optional_input(8)),
        1, 1);
  });
  table["QLinearMatMul"] = one_output([](const Node& node) {
    return requantize(node, matmul(centred(node, 0, 2, -2), centred(node, 3, 5, -1)), -2, -1);
  });
  table["QuantizeLinear"] = one_output(lower_quantize);
}

}  // namespace upslope::onnx
