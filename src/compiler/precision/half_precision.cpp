// The 16-bit precisions: bf16, fp16, and the preview of a board's float16 arithmetic.
#include "compiler/bodies.h"
#include "compiler/precision/lower_gemms.h"
#include "core/error.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Graph use_bfloat16_gemms(const Graph& graph, const FloatLayers& kept) {
  // The kernel reads input channels in pairs, and a pair must not straddle two groups.
  const auto is_lowered = [&](const Node& node) {
    return can_lower(graph, node, kept) &&
           (node.op == &kFusedMatmulOp || node.attrs.integer("groups") == 1 ||
            graph.values[node.inputs[1]].constant.size(-2) % 2 == 0);
  };
  const auto gemm = [](const Node& node, const Tensor& x, const NewValues& values) {
    return quantized_gemm({.x = x,
                           .packed = cast(values[node.inputs[1]], DType::bfloat16),
                           .bias = values[node.inputs[2]]},
                          node.attrs);
  };
  return lower_gemms(
      graph, {.is_lowered = is_lowered,
              .from_float32 = [](ValueId, const Tensor& x) { return cast(x, DType::bfloat16); },
              .to_float32 = [](ValueId, const Tensor& x) { return cast(x, DType::float32); },
              .gemm = gemm});
}

Tensor checked_float16(const Tensor& weights) {
  Tensor rounded = cast(weights, DType::float16);
  const Tensor overflows = logical_and(isinf(rounded), isfinite(weights));
  if (any(overflows).item() != 0) {
    fail(
        "it has a weight of {:.3g}, beyond float16's range of 65504; list the layer in "
        "float_layers, or use bf16",
        amax(where(overflows, abs(weights), 0)).item());
  }
  return rounded;
}

// Each weight becomes a float16 constant and a cast to float32, which the runtime runs only once.
Graph store_float16_weights(const Graph& graph, const FloatLayers& kept) {
  std::map<ValueId, Tensor> casts;  // shared by the nodes that read one weight
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const std::optional<size_t> input = node.op->weights_input;
    if (!input || kept.contains(node.name)) return std::nullopt;
    const Tensor& weights = graph.values[node.inputs[*input]].constant;
    if (!weights.defined() || weights.dtype() != DType::float32 || weights.rank() < 2)
      return std::nullopt;
    Tensor& restored = casts[node.inputs[*input]];
    if (!restored.defined())
      restored = cast(values.builder().add_constant(checked_float16(weights)), DType::float32);
    Tensors inputs = values.of(node.inputs);
    inputs[*input] = restored;
    return keep_node(graph, node, inputs);
  });
}

Graph round_results(const Graph& graph, const FloatLayers& kept) {
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op->view != nullptr || kept.contains(node.name)) return std::nullopt;
    Tensors results = keep_node(graph, node, values.of(node.inputs));
    for (Tensor& result : results) {
      if (result.dtype() == DType::float32)
        result = cast(cast(result, DType::float16), DType::float32);
    }
    return results;
  });
}

}  // namespace

Graph to_bfloat16(const Graph& model, const FloatLayers& kept) {
  return for_each_graph(model, [&](const Graph& graph) { return use_bfloat16_gemms(graph, kept); });
}

Graph to_float16_weights(const Graph& model, const FloatLayers& kept) {
  return for_each_graph(model,
                        [&](const Graph& graph) { return store_float16_weights(graph, kept); });
}

Graph round_results_to_float16(const Graph& model, const FloatLayers& kept) {
  return for_each_graph(model, [&](const Graph& graph) { return round_results(graph, kept); });
}

}  // namespace upslope
