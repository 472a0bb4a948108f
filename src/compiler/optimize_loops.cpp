#include "compiler/passes.h"
#include "ops/control.h"

namespace upslope {

Graph optimize_loops(const Graph& graph) {
  Graph result = graph;
  for (Node& node : result.nodes) {
    if (node.op != &kLoopOp) continue;
    Graph body = *node.body;
    const int64_t first_invariant = 2 + node.attrs.integer("carried");
    for (int64_t index = std::ssize(node.inputs) - 1; index >= first_invariant; --index) {
      const Tensor& constant = graph.values[node.inputs[index]].constant;
      if (!constant.defined()) continue;
      body.values[body.inputs[index]].constant = constant;
      body.inputs.erase(body.inputs.begin() + index);
      node.inputs.erase(node.inputs.begin() + index);
    }
    node.body = std::make_shared<Graph>(optimize(std::move(body)));
  }
  return result;
}

}  // namespace upslope
