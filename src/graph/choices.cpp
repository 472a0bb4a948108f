#include "graph/choices.h"

#include "ops/control.h"

namespace upslope {
namespace {

void add_choices(const Graph& graph, std::set<std::string>& seen, ChoiceList& choices) {
  for (const Node& node : graph.nodes) {
    if (node.op == &kCheckOp && node.attrs.has("choice")) {
      const auto& name = node.attrs.get<std::string>("choice");
      if (seen.insert(name).second) choices.emplace_back(name, node.attrs.integer("expected") != 0);
    }
    if (!is_control_flow(node)) continue;
    for (const Graph* body : node.bodies()) add_choices(*body, seen, choices);
  }
}

}  // namespace

ChoiceList choices_in(const Graph& graph) {
  std::set<std::string> seen;
  ChoiceList choices;
  add_choices(graph, seen, choices);
  return choices;
}

}  // namespace upslope
