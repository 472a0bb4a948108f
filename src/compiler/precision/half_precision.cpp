#include "compiler/precision/precision.h"
#include "compiler/rewriter.h"
#include "core/error.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {

Graph halve_weights(const Graph& graph, const FloatLayers& kept) {
  std::map<ValueId, Tensor> halved;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const size_t index = node.attrs.has("epilogue") ? 1 : 0;
    if ((index == 0 && node.op != &kGatherOp) || kept.contains(node.name)) return std::nullopt;
    const Tensor& weights = graph.values[node.inputs[index]].constant;
    if (!weights.defined() || weights.dtype() != DType::float32 || weights.rank() < 2)
      return std::nullopt;
    Tensor& wide = halved[node.inputs[index]];
    if (!wide.defined()) {
      const Tensor halves = cast(weights, DType::float16);
      const Tensor lost = logical_and(isinf(halves), isfinite(weights));
      if (any(lost).item() != 0) {
        fail(
            "it has a weight of {:.3g}, beyond float16's range of 65504; list the layer in "
            "float_layers, or use bf16",
            amax(where(lost, abs(weights), 0)).item());
      }
      wide = cast(values.builder().add_constant(halves), DType::float32);
    }
    Tensors inputs = values.of(node.inputs);
    inputs[index] = wide;
    return keep_node(graph, node, inputs);
  });
}

Graph round_results_to_half(const Graph& graph, const FloatLayers& kept) {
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

}  // namespace upslope
