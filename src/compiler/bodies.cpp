#include "compiler/bodies.h"

#include "ops/control.h"

namespace upslope {

Graph for_each_graph(const Graph& graph, FunctionRef<Graph(const Graph&)> pass) {
  Graph result = pass(graph);
  for (Node& node : result.nodes) {
    if (!is_control_flow(node)) continue;
    for (std::shared_ptr<const Graph>* body : {&node.body, &node.else_body}) {
      if (*body) *body = std::make_shared<Graph>(for_each_graph(**body, pass));
    }
  }
  return result;
}

void visit_graphs(const Graph& graph, GraphVisitor visit, const std::string& scope) {
  visit(graph, scope);
  for (const Node& node : graph.nodes) {
    if (!is_control_flow(node)) continue;
    for (const Graph* body : node.bodies())
      visit_graphs(*body, visit, scope_of(scope, node, *body));
  }
}

std::string scope_of(const std::string& outer_scope, const Node& node, const Graph& body) {
  return outer_scope + node.name + (&body == node.body.get() ? "/" : "/else/");
}

size_t body_input_offset(const Node& node) { return node.op == &kIfOp ? 1 : 0; }

size_t first_captured_input(const Node& node) {
  return node.op == &kIfOp ? 1 : 2 + node.attrs.integer("carried");
}

}  // namespace upslope
