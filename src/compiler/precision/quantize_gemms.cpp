// int8 and int8-dynamic: chooses the scales, and replaces fused GEMMs by quantized ones.
// precision.h has the overview.
#include <algorithm>
#include <cmath>

#include "compiler/bodies.h"
#include "compiler/precision/lower_gemms.h"
#include "core/error.h"
#include "ops/conv/conv.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// How many products a kernel may accumulate in int16 (ops/gemm/quantized.h). Four is faster than
// two, but then four weights share one limit. The coarser scale costs about half a bit of each
// weight, which only bias correction wins back.
constexpr int64_t kCalibratedInt16Products = 4;
constexpr int64_t kDynamicInt16Products = 2;

// A dynamically quantized input is symmetric about this.
constexpr int kDynamicZeroPoint = 128;

struct QuantizedWeights {
  Tensor values;  // int8, packed as the float32 ones were
  Tensor scales;  // one for each output channel, shaped to broadcast with the values
};

// Each channel gets the smallest scale at which its int16 sums cannot saturate.
QuantizedWeights quantize_weights(const Tensor& packed, int64_t int16_products) {
  const Tensor largest_sums = same_sign_weight_sums(packed, int16_products);
  if (all(isfinite(largest_sums)).item() == 0)
    fail("a weight is not finite, so it cannot be quantized");
  // Rounding may add a half to each weight of a sum.
  const int64_t limit = kMaxInt16WeightSum - int16_products / 2;
  Shape per_channel = packed.shape();
  std::fill(per_channel.begin() + 2, per_channel.end() - 1, 1);
  const Tensor scales = reshape(maximum(largest_sums / limit, 1e-30), per_channel);
  return {.values = quantize(packed, scales, 0, DType::int8), .scales = scales};
}

// The operands of a fused GEMM's quantized form, all but those that describe x.
QuantizedOperands weight_operands(const Node& gemm, const NewValues& values,
                                  int64_t int16_products) {
  const QuantizedWeights weights = quantize_weights(values[gemm.inputs[1]], int16_products);
  const Tensor& bias = values[gemm.inputs[2]];
  return {.packed = weights.values,
          .scales = unpack_per_channel(flatten(weights.scales, 2), bias.dim(0)),
          .bias = bias};
}

struct Quantization {
  double scale = 1;
  double zero_point = 0;
};

// Spreads the 256 levels of uint8 over the range. One level is exactly 0, which pads convolutions.
Quantization quantization_for(const ValueRange& range) {
  const double low = std::min(range.low, 0.0);
  const double high = std::max(range.high, 0.0);
  const auto scale = static_cast<float>(std::max((high - low) / 255, 1e-20));
  return {.scale = scale, .zero_point = std::round(-low / scale)};
}

Graph quantize_statically(const Graph& graph, NodeFilter is_quantized, const Ranges& ranges,
                          const BiasCorrections& corrections) {
  const auto quantization_of = [&](ValueId id) {
    return quantization_for(ranges.at(&graph.values[id]));
  };
  const auto from_float32 = [&](ValueId id, const Tensor& x) {
    const auto [scale, zero_point] = quantization_of(id);
    return quantize(x, scale, zero_point, DType::uint8);
  };
  const auto to_float32 = [&](ValueId id, const Tensor& x) {
    const auto [scale, zero_point] = quantization_of(id);
    return dequantize(x, scale, zero_point, DType::float32);
  };
  const auto gemm = [&](const Node& node, const Tensor& x, const NewValues& values) {
    const auto [scale, zero_point] = quantization_of(node.inputs[0]);
    QuantizedOperands operands = weight_operands(node, values, kCalibratedInt16Products);
    operands.x = x;
    operands.x_scale = scale;
    operands.x_zero_point = zero_point;
    operands.bias = operands.bias + corrections.at(&graph.values[node.outputs[0]]);
    return quantized_gemm(operands, node.attrs);
  };
  return lower_gemms(graph, {.is_lowered = is_quantized,
                             .from_float32 = from_float32,
                             .to_float32 = to_float32,
                             .gemm = gemm});
}

// For a convolution that calibration missed. All the pixels under a window must share a scale, so
// each sample of the batch gets one. The kernel takes only one scale for a whole batch, so it runs
// with a scale of 1 and no bias, and both are applied to its result.
Tensor dynamic_conv(const Tensor& x, QuantizedOperands operands, const Attrs& attrs) {
  const Tensor scales = maximum(amax(abs(x), axis_range(1, x.rank()), true), 1e-30) / 127;
  const Tensor bias = operands.bias;
  operands.x = quantize(x, scales, kDynamicZeroPoint, DType::uint8);
  operands.bias = zeros(bias.shape());
  return quantized_gemm(operands, attrs) * scales + along_channels(bias, x.rank());
}

Graph quantize_dynamically(const Graph& graph, NodeFilter is_quantized, int64_t int16_products) {
  std::map<ValueId, Tensors> quantized_inputs;  // shared by the matmuls that read one value
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (!is_quantized(node)) return std::nullopt;
    const Tensor& x = values[node.inputs[0]];
    QuantizedOperands operands = weight_operands(node, values, int16_products);
    operands.x_zero_point = kDynamicZeroPoint;
    if (node.op == &kFusedConvOp) return Tensors{dynamic_conv(x, operands, node.attrs)};
    Tensors& rows = quantized_inputs[node.inputs[0]];
    if (rows.empty()) rows = quantize_rows(x);
    operands.x = rows[0];
    operands.x_scale = rows[1];
    return Tensors{quantized_gemm(operands, node.attrs)};
  });
}

// The mean by output channel of x * (weights - rounded weights).
Tensor mean_rounding_error(const Graph& graph, const Node& gemm, Tensors inputs) {
  const QuantizedWeights rounded = quantize_weights(inputs[1], kCalibratedInt16Products);
  inputs[1] = inputs[1] - dequantize(rounded.values, rounded.scales, 0, DType::float32);
  inputs[2] = zeros(inputs[2].shape());
  Tensor error = keep_node(graph, gemm, inputs)[0];
  error = unsqueeze(gemm.op == &kFusedConvOp ? movedim(error, 1, -1) : error, 0);
  return mean(error, axis_range(0, error.rank() - 1));
}

// `upslope compare` needs these in order to read a uint8 value as the numbers that it stands for.
void record_quantization(const Graph& model, const Ranges& ranges, Metadata& origin) {
  visit_graphs(model, [&](const Graph& graph, const std::string& scope) {
    for (const Value& value : graph.values) {
      if (!ranges.contains(&value)) continue;
      const auto [scale, zero_point] = quantization_for(ranges.at(&value));
      origin[quantization_key(scope + value.name)] = fmt::format("{} {}", scale, zero_point);
    }
  });
}

}  // namespace

std::vector<ValueId> values_to_calibrate(const Graph& graph, const FloatLayers& kept) {
  const std::vector<bool> is_quantized =
      find_lowered_values(graph, [&](const Node& node) { return can_lower(graph, node, kept); });
  std::vector<ValueId> ids;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (is_quantized[id]) ids.push_back(id);
  }
  return ids;
}

Graph probe_rounding_errors(const Graph& model, const FloatLayers& kept, Probes& probes,
                            const ErrorObserver& observe) {
  return for_each_graph(model, [&](const Graph& graph) {
    // Each error is first an output, ahead of the graph's own, so that the rewrite keeps it.
    std::vector<const Value*> gemm_outputs;
    Graph probed =
        rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
          if (!can_lower(graph, node, kept)) return std::nullopt;
          values.builder().add_output("", mean_rounding_error(graph, node, values.of(node.inputs)));
          gemm_outputs.push_back(&graph.values[node.outputs[0]]);
          return std::nullopt;
        });
    for (size_t i = 0; i < gemm_outputs.size(); ++i) {
      probes.add(
          probed, probed.outputs[i].value,
          [observe, output = gemm_outputs[i]](const Tensor& error) { observe(*output, error); });
    }
    probed.outputs.erase(probed.outputs.begin(), probed.outputs.begin() + std::ssize(gemm_outputs));
    return probed;
  });
}

Int8Model to_int8(const Graph& model, const Ranges& ranges, const BiasCorrections& corrections,
                  const FloatLayers& kept) {
  Int8Model result;
  result.graph = for_each_graph(model, [&](const Graph& graph) {
    // An empty range in a body means that the samples never ran the GEMM, or ran it only on zeros,
    // as a recurrent layer's first step does. Such a range would clip every later input to 0.
    const auto is_calibrated = [&](const Node& node) {
      if (!can_lower(graph, node, kept)) return false;
      const ValueRange& range = ranges.at(&graph.values[node.inputs[0]]);
      return &graph == &model || range.low < range.high;
    };
    Graph quantized = quantize_statically(graph, is_calibrated, ranges, corrections);

    const auto is_left = [&](const Node& node) { return can_lower(quantized, node, kept); };
    if (std::ranges::none_of(quantized.nodes, is_left)) return quantized;
    for (const Node& node : quantized.nodes) {
      if (is_left(node)) result.uncalibrated_layers.insert(node.name);
    }
    // The weights are rounded as calibrated ones are, so that a shared weight is stored once.
    return quantize_dynamically(quantized, is_left, kCalibratedInt16Products);
  });
  record_quantization(model, ranges, result.graph.origin);
  return result;
}

Graph to_dynamic_int8(const Graph& model, const FloatLayers& kept) {
  return for_each_graph(model, [&](const Graph& graph) {
    const auto is_quantized = [&](const Node& node) {
      return node.op == &kFusedMatmulOp && can_lower(graph, node, kept);
    };
    return quantize_dynamically(graph, is_quantized, kDynamicInt16Products);
  });
}

}  // namespace upslope
