// For models whose weights pass through a blocked DequantizeLinear. The importer makes that a
// block_rows node of all the rows, which here becomes part of the matmul or the lookup that reads
// it.
#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "ops/gemm/block_weights.h"
#include "ops/gemm/matmul.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool gives_all_rows(const Node& node) {
  return node.op == &kBlockRowsOp && node.inputs.size() == 3;
}

// The node that gives all the rows of this matrix, or with `is_transposed` all of its columns.
const Node* find_all_rows(const Graph& graph, const Uses& uses, ValueId value, bool is_transposed) {
  const Node* node = uses.producer(value);
  if (node == nullptr) return nullptr;
  if (node->op == &kPermuteOp && node->attrs.integers("order") == Ints{1, 0})
    return find_all_rows(graph, uses, node->inputs[0], !is_transposed);
  // A float16 model's scales make the weights float16 too.
  const bool is_cast =
      runs(*node, identity_program()) && node->attrs.get<DType>("dtype") == DType::float16;
  if (is_cast || is_identity_view(graph, *node))
    return find_all_rows(graph, uses, node->inputs[0], is_transposed);
  return gives_all_rows(*node) && !is_transposed ? node : nullptr;
}

}  // namespace

Graph use_block_gemms(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes, gives_all_rows)) return graph;
  const Uses uses(graph);
  const Graph joined =
      rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
        const bool is_matmul = node.op == &kMatmulOp;
        if (!is_matmul && (node.op != &kGatherOp || node.inputs.size() != 2)) return std::nullopt;
        const Node* rows = find_all_rows(graph, uses, node.inputs[is_matmul ? 1 : 0], is_matmul);
        if (rows == nullptr) return std::nullopt;
        const BlockWeights weights =
            block_weights_of(*rows->op, values.of(rows->inputs), rows->attrs);
        return Tensors{cast(is_matmul ? block_matmul(values[node.inputs[0]], weights, {}, false)
                                      : block_rows(weights, values[node.inputs[1]]),
                            graph.values[node.outputs[0]].type.dtype)};
      });
  // Any other reader gets floats, since a call on constants runs at once.
  return rewrite(joined, [](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (!gives_all_rows(node)) return std::nullopt;
    return call(*node.op, values.of(node.inputs), node.attrs);
  });
}

}  // namespace upslope
