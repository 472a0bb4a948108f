#include <algorithm>

#include "compiler/precision/precision.h"
#include "compiler/rewriter.h"
#include "core/error.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool is_product(const Graph& graph, const Node& node, const FloatLayers& kept) {
  if ((node.op != &kFusedConvOp && node.op != &kFusedMatmulOp) || kept.contains(node.name))
    return false;
  const Tensor& packed = graph.values[node.inputs[1]].constant;
  return packed.defined() && packed.dtype() == DType::float32 &&
         !graph.values[node.inputs[0]].constant.defined() &&
         packed.numel() / packed.size(0) / packed.size(1) / packed.size(-1) <= kMaxInt8K;
}

// Sums of four cost half a bit of the weights, which only a correction from samples wins back.
constexpr int64_t kCalibratedShortSums = 4;
constexpr int64_t kDynamicShortSums = 2;

// The weights, and a scale for each column that broadcasts with them.
std::pair<Tensor, Tensor> round_to_bytes(const Tensor& packed, int64_t short_sums) {
  const Tensor reach = same_sign_weight_sums(packed, short_sums);
  if (all(isfinite(reach)).item() == 0) fail("a weight is not finite, so it cannot be quantised");
  Shape by_column = packed.shape();
  std::fill(by_column.begin() + 2, by_column.end() - 1, 1);
  // Rounding may add a half to each weight of a sum.
  const Tensor scales =
      reshape(maximum(reach / (kMaxInt16WeightSum - short_sums / 2), 1e-30), by_column);
  return {quantize(packed, scales, 0, DType::int8), scales};
}

QuantizedOperands with_int8_weights(const Node& node, const NewValues& values, int64_t short_sums) {
  const auto [bytes, scales] = round_to_bytes(values[node.inputs[1]], short_sums);
  const Tensor& bias = values[node.inputs[2]];
  return {
      .packed = bytes, .scales = by_packed_channel(flatten(scales, 2), bias.dim(0)), .bias = bias};
}

// The values that are held narrow: the products' inputs, and a convolution's result that waits
// to be added to a later one's.
std::vector<bool> find_narrow_values(const Graph& graph,
                                     FunctionRef<bool(const Node&)> is_narrowed) {
  const Uses uses(graph);
  std::vector<bool> is_narrow(graph.values.size());
  const auto is_conv = [&](const Node* node) {
    return node != nullptr && node->op == &kFusedConvOp && is_narrowed(*node);
  };
  for (const Node& node : graph.nodes) {
    if (is_narrowed(node)) is_narrow[node.inputs[0]] = true;
    if (single_op(node) != ScalarOp::add) continue;
    const std::array branches = {uses.producer(node.inputs[0]), uses.producer(node.inputs[1])};
    if (std::ranges::all_of(branches, is_conv) && branches[0] != branches[1])
      is_narrow[std::ranges::min(branches)->outputs[0]] = true;
  }
  return is_narrow;
}

struct Narrowing {
  FunctionRef<bool(const Node&)> is_narrowed;
  FunctionRef<Tensor(ValueId, const Tensor&)> narrow;
  FunctionRef<Tensor(ValueId, const Tensor&)> widen;
  FunctionRef<Tensor(const Node&, const Tensor& x, const NewValues&)> multiply;
};

// Between convolutions a value exists only in its narrow form, which a residual add also reads.
// A transformer's residual stream would lose too much so, and stays wide, as outputs do.
Graph narrow_graph(const Graph& graph, const Narrowing& how) {
  const Uses uses(graph);
  const std::vector<bool> is_narrow = find_narrow_values(graph, how.is_narrowed);
  std::vector<Tensor> narrowed(graph.values.size());
  const auto needs_wide = [&](const Node* reader) {
    return reader == nullptr || reader->op == &kFusedMatmulOp ||
           (reader->op == &kFusedConvOp && !how.is_narrowed(*reader));
  };
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const auto narrow_input = [&](ValueId id) {
      return narrowed[id].defined() ? narrowed[id] : narrowed[id] = how.narrow(id, values[id]);
    };
    std::optional<Tensors> results;
    if (how.is_narrowed(node)) results = {how.multiply(node, narrow_input(node.inputs[0]), values)};
    if (node.outputs.size() != 1 || !is_narrow[node.outputs[0]]) return results;
    const ValueId id = node.outputs[0];
    if (std::ranges::any_of(uses.readers(id), needs_wide)) return results;

    const auto compute = [&] {
      return results ? (*results)[0] : keep_node(graph, node, values.of(node.inputs))[0];
    };
    if (node.op == &kPoolOp && node.attrs.get<std::string>("kind") == "max") {
      narrowed[id] = call_one(kPoolOp, {how.narrow(id, values[node.inputs[0]])}, node.attrs);
    } else {
      narrowed[id] = how.narrow(id, compute());
    }
    values.builder().set_value_name(narrowed[id], graph.values[id].name);
    return Tensors{how.widen(id, narrowed[id])};
  });
}

// Zero must be exact, since it pads.
std::pair<double, double> steps_of(const ValueRange& range) {
  const double low = std::min(range.low, 0.0);
  const auto scale = static_cast<float>(std::max((std::max(range.high, 0.0) - low) / 255, 1e-20));
  return {scale, std::round(-low / scale)};
}

}  // namespace

std::vector<ValueId> values_to_calibrate(const Graph& graph, const FloatLayers& kept) {
  const std::vector<bool> is_narrow =
      find_narrow_values(graph, [&](const Node& node) { return is_product(graph, node, kept); });
  std::vector<ValueId> ids;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (is_narrow[id]) ids.push_back(id);
  }
  return ids;
}

Graph rounding_losses(const Graph& graph, const FloatLayers& kept) {
  Graph probes =
      rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
        if (!is_product(graph, node, kept)) return std::nullopt;
        Tensors inputs = values.of(node.inputs);
        const auto [bytes, scales] = round_to_bytes(inputs[1], kCalibratedShortSums);
        inputs[1] = inputs[1] - dequantize(bytes, scales, 0, DType::float32);
        inputs[2] = zeros(inputs[2].shape());
        Tensor lost = keep_node(graph, node, inputs)[0];
        lost = unsqueeze(node.op == &kFusedConvOp ? movedim(lost, 1, -1) : lost, 0);
        values.builder().add_output(fmt::format("loss {}", node.outputs[0]),
                                    mean(lost, axis_range(0, lost.rank() - 1)));
        return std::nullopt;
      });
  probes.outputs.resize(probes.outputs.size() - graph.outputs.size());
  return probes;
}

Graph to_int8(const Graph& graph, const std::map<ValueId, ValueRange>& ranges,
              const Tensors& mean_losses, const FloatLayers& kept) {
  size_t product = 0;
  Graph result = narrow_graph(
      graph, {[&](const Node& node) { return is_product(graph, node, kept); },
              [&](ValueId id, const Tensor& x) {
                const auto [scale, zero] = steps_of(ranges.at(id));
                return quantize(x, scale, zero, DType::uint8);
              },
              [&](ValueId id, const Tensor& x) {
                const auto [scale, zero] = steps_of(ranges.at(id));
                return dequantize(x, scale, zero, DType::float32);
              },
              [&](const Node& node, const Tensor& x, const NewValues& values) {
                QuantizedOperands operands = with_int8_weights(node, values, kCalibratedShortSums);
                operands.x = x;
                operands.bias = operands.bias + mean_losses[product++];
                std::tie(operands.x_scale, operands.x_zero) = steps_of(ranges.at(node.inputs[0]));
                return quantized_gemm(operands, node.attrs);
              }});
  for (const auto& [id, range] : ranges) {
    const auto [scale, zero] = steps_of(range);
    result.origin[steps_key(graph.values[id].name)] = fmt::format("{} {}", scale, zero);
  }
  return result;
}

Graph to_dynamic_int8(const Graph& graph, const FloatLayers& kept) {
  std::map<ValueId, Tensors> quantized;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op != &kFusedMatmulOp || !is_product(graph, node, kept)) return std::nullopt;
    Tensors& rows = quantized[node.inputs[0]];
    if (rows.empty()) rows = quantize_rows(values[node.inputs[0]]);
    QuantizedOperands operands = with_int8_weights(node, values, kDynamicShortSums);
    std::tie(operands.x, operands.x_scale, operands.x_zero) = std::tuple(rows[0], rows[1], 128);
    return Tensors{quantized_gemm(operands, node.attrs)};
  });
}

Graph to_bfloat16(const Graph& graph, const FloatLayers& kept) {
  return narrow_graph(
      graph, {[&](const Node& node) {  // a word holds two input channels of one group
                return is_product(graph, node, kept) &&
                       (node.op == &kFusedMatmulOp || node.attrs.integer("groups") == 1 ||
                        graph.values[node.inputs[1]].constant.size(-2) % 2 == 0);
              },
              [](ValueId, const Tensor& x) { return cast(x, DType::bfloat16); },
              [](ValueId, const Tensor& x) { return cast(x, DType::float32); },
              [](const Node& node, const Tensor& x, const NewValues& values) {
                return quantized_gemm({.x = x,
                                       .packed = cast(values[node.inputs[1]], DType::bfloat16),
                                       .bias = values[node.inputs[2]]},
                                      node.attrs);
              }});
}

}  // namespace upslope
