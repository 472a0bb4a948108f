#include "compiler/passes.h"
#include "compiler/rewriter.h"

namespace upslope {

Graph inline_composites(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (!node.op->is_inlined) return std::nullopt;
    return node.op->body(values.of(node.inputs), node.attrs);
  });
}

}  // namespace upslope
