#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "ops/gemm/quantized.h"

namespace upslope {
namespace {

// A result that has this many more elements than its inputs is better computed than stored.
constexpr int64_t kMaxGrowth = 1 << 20;

bool is_worth_folding(const Graph& graph, const Node& node, const Tensors& inputs) {
  if (std::ranges::any_of(inputs, is_traced) || node.attrs.has_named_sizes()) return false;
  if (!node.op->can_fold) return false;
  // use_integer_gemms wants quantized weights as they are. A bias has only one axis.
  if (runs(node, dequantizing_program()) && inputs[0].rank() > 1) return false;
  Dim growth = 0;
  for (const ValueId id : node.outputs) growth = growth + product(graph.values[id].type.shape);
  for (const Tensor& input : inputs) growth = growth - input.numel();
  return surely_less(growth, kMaxGrowth);
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Tensors inputs = values.of(node.inputs);
    if (!is_worth_folding(graph, node, inputs)) return std::nullopt;
    return call(*node.op, inputs, node.attrs);
  });
}

}  // namespace upslope
