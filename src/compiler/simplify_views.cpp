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
    if (node.op->view == nullptr) return std::nullopt;
    const ValueId input = node.inputs[0];
    const Shape& shape = shape_of(node.outputs[0]);
    const bool does_nothing = node.op == &kPermuteOp
                                  ? std::ranges::is_sorted(node.attrs.integers("order"))
                                  : node.op != &kSliceOp && shape == shape_of(input);
    if (does_nothing) return Tensors{values[input]};
    if (node.op != &kReshapeOp) return std::nullopt;

    // PyTorch merges the batch axes to transpose the keys, which would take a copy.
    if (const Node* turn = uses.producer(input); turn != nullptr && transposes_matrices(*turn)) {
      const ValueId source = before_reshapes(uses, turn->inputs[0]);
      if (have_equal_matrices(shape_of(source), shape_of(turn->inputs[0])) &&
          is_traced(values[source])) {
        const Tensor turned = transpose(values[source], -2, -1);
        return Tensors{turned.shape() == shape ? turned : reshape(turned, shape)};
      }
    }
    const ValueId source = before_reshapes(uses, input);
    if (shape_of(source) == shape) return Tensors{values[source]};
    return std::nullopt;
  });
}

}  // namespace upslope
