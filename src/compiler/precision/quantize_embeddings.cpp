#include "compiler/precision/precision.h"
#include "compiler/rewriter.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// A smaller table saves little, and is more likely to hold exact numbers, such as anchors.
constexpr int64_t kMinElements = 1 << 18;
constexpr int64_t kShortestRow = 32;

bool is_embedding(const Tensor& table) {
  return table.defined() && table.dtype() == DType::float32 && table.rank() == 2 &&
         table.numel() >= kMinElements && table.size(1) >= kShortestRow &&
         all(isfinite(table)).item() != 0;
}

}  // namespace

Graph quantize_embeddings(const Graph& graph, const FloatLayers& kept) {
  std::map<ValueId, std::pair<Tensor, Tensor>> tables;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op != &kGatherOp || node.inputs.size() != 2 || kept.contains(node.name))
      return std::nullopt;
    const Tensor& table = graph.values[node.inputs[0]].constant;
    auto& [bytes, scales] = tables[node.inputs[0]];
    if (!bytes.defined()) {
      if (!is_embedding(table)) return std::nullopt;
      scales = maximum(amax(abs(table), {1}, true) / 127, 1e-30);
      bytes = quantize(table, scales, 0, DType::int8);
    }
    const TensorSpan indices(&values[node.inputs[1]], 1);
    return Tensors{cast(gather_slices(bytes, indices), DType::float32) *
                   gather_slices(scales, indices)};
  });
}

}  // namespace upslope
