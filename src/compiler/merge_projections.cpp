// Joins the block-quantized matmuls that read one input, such as those of the queries, keys and
// values. The input is then rounded once, and the threads meet once.
#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "kernels/problems.h"
#include "ops/gemm/block_weights.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Whether the two nodes' weights can lie one after the other. `first` must fill its last panel.
bool can_follow(const Graph& graph, const Node& first, const Node& second) {
  if (second.op != &kBlockMatmulOp || second.attrs != first.attrs ||
      second.inputs[kBlockX] != first.inputs[kBlockX] ||
      graph.values[first.outputs[0]].type.shape.back().number() % kPanelWidth != 0)
    return false;
  return std::ranges::all_of(axis_range(kBlockCodes, kBlockInputs), [&](int64_t input) {
    const Tensor& a = graph.values[first.inputs[input]].constant;
    const Tensor& b = graph.values[second.inputs[input]].constant;
    if (!a.defined() || !b.defined() || a.rank() != b.rank()) return false;
    return a.rank() == 0 ? a.item() == b.item() : a.rank() == 1 || a.size(1) == b.size(1);
  });
}

}  // namespace

Graph merge_projections(const Graph& graph) {
  if (std::ranges::count(graph.nodes, &kBlockMatmulOp, &Node::op) < 2) return graph;
  const Uses uses(graph);
  // Weights that another node reads too would be stored twice.
  const auto is_own = [&](const Node& node) {
    return node.inputs.size() == kBlockInputs &&
           uses.sole_reader(node.inputs[kBlockCodes]) == &node;
  };
  std::map<const Node*, Tensor> results;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op != &kBlockMatmulOp || !is_own(node)) return std::nullopt;
    if (results.contains(&node)) return Tensors{results[&node]};
    std::vector<const Node*> group{&node};
    for (const Node* reader : uses.readers(node.inputs[kBlockX])) {
      if (reader > &node && !results.contains(reader) &&
          can_follow(graph, *group.back(), *reader) && is_own(*reader))
        group.push_back(reader);
    }
    if (group.size() == 1) return std::nullopt;

    Tensors inputs = values.of(node.inputs);
    for (size_t input = kBlockCodes; input < kBlockInputs; ++input) {
      std::vector<Tensor> parts;
      parts.reserve(group.size());
      for (const Node* member : group) parts.push_back(values[member->inputs[input]]);
      if (parts[0].rank() > 0) inputs[input] = cat(parts);
    }
    const Tensor merged = call_one(kBlockMatmulOp, inputs, node.attrs);
    Dim start = 0;
    for (const Node* member : group) {
      const Dim width = graph.values[member->outputs[0]].type.shape.back();
      results[member] = narrow(merged, -1, std::exchange(start, start + width), width);
    }
    return Tensors{results[&node]};
  });
}

}  // namespace upslope
