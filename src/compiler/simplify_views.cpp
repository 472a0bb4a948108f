#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool transposes_matrices(const Node& node) {
  if (node.op != &kPermuteOp) return false;
  Ints order = node.attrs.integers("order");
  if (order.size() < 2) return false;
  std::swap(order.back(), order[order.size() - 2]);
  return std::ranges::is_sorted(order);
}

}  // namespace

Graph simplify_views(const Graph& graph) {
  const Uses uses(graph);
  const auto shape_of = [&](ValueId id) -> const Shape& { return graph.values[id].type.shape; };
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (is_identity_view(graph, node)) return Tensors{values[node.inputs[0]]};
    if (node.op != &kReshapeOp) return std::nullopt;
    const ValueId input = node.inputs[0];
    const Shape& shape = shape_of(node.outputs[0]);

    // To transpose attention's keys, PyTorch merges the batch axes, transposes, and splits them
    // again. The merge would take a copy, and a transpose alone takes none.
    if (const Node* permute = uses.producer(input);
        permute != nullptr && transposes_matrices(*permute)) {
      const ValueId source = before_reshapes(uses, permute->inputs[0]);
      if (have_equal_matrices(shape_of(source), shape_of(permute->inputs[0])) &&
          is_traced(values[source])) {
        const Tensor transposed = transpose(values[source], -2, -1);
        return Tensors{transposed.shape() == shape ? transposed : reshape(transposed, shape)};
      }
    }
    const ValueId source = before_reshapes(uses, input);
    if (shape_of(source) == shape) return Tensors{values[source]};
    return std::nullopt;
  });
}

}  // namespace upslope
