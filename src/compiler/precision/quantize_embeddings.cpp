// Stores a large embedding table as int8, with a scale for each row. Only the rows that are looked
// up are converted back to float32.
#include "compiler/bodies.h"
#include "compiler/precision/precision.h"
#include "compiler/rewriter.h"
#include "core/dtype.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// A smaller table saves little, and is more likely to hold exact numbers, such as anchor boxes.
constexpr int64_t kMinElements = 1 << 18;
constexpr int64_t kMinRowLength = 32;

Graph quantize_tables(const Graph& graph, const FloatLayers& kept) {
  std::map<ValueId, std::pair<Tensor, Tensor>> tables;  // shared by the lookups in one table
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op != &kGatherOp || node.inputs.size() != 2 || kept.contains(node.name))
      return std::nullopt;
    const Tensor& table = graph.values[node.inputs[0]].constant;
    auto& [quantized, scales] = tables[node.inputs[0]];
    if (!quantized.defined()) {
      if (!is_embedding(table) || table.dtype() != DType::float32) return std::nullopt;
      scales = maximum(amax(abs(table), {1}, true) / 127, 1e-30);
      quantized = quantize(table, scales, 0, DType::int8);
    }
    const TensorSpan indices(&values[node.inputs[1]], 1);
    return Tensors{cast(gather_slices(quantized, indices), DType::float32) *
                   gather_slices(scales, indices)};
  });
}

}  // namespace

bool is_embedding(const Tensor& table) {
  return table.defined() && compute_type(table.dtype()) == DType::float32 && table.rank() == 2 &&
         table.numel() >= kMinElements && table.size(1) >= kMinRowLength &&
         all(isfinite(table)).item() != 0;
}

Graph quantize_embeddings(const Graph& model, const FloatLayers& kept) {
  return for_each_graph(model, [&](const Graph& graph) { return quantize_tables(graph, kept); });
}

}  // namespace upslope
