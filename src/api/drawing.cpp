// Draws a compiled graph for `upslope inspect --dot`. A loop or an if is one box.
#include "api/model.h"
#include "api/report.h"
#include "core/dot.h"
#include "core/error.h"
#include "core/text.h"

namespace upslope {

std::string to_dot(const Model& model) {
  const Graph& graph = model.executable().graph();
  std::string text = "digraph {\n  node [shape=box]\n";
  // The id of each value's box, if it has one.
  std::vector<std::string> producers(graph.values.size());
  int count = 0;
  const auto add = [&](const std::string& label, const std::vector<ValueId>& inputs,
                       std::string_view style) {
    std::string id = fmt::format("n{}", count++);
    text += fmt::format("  {} [label={}{}]\n", id, dot_quoted(label), style);
    for (const ValueId input : inputs) {
      const auto& [dtype, shape] = graph.values[input].type;
      if (producers[input].empty()) continue;
      text += fmt::format("  {} -> {} [label={}]\n", producers[input], id,
                          dot_quoted(printable(fmt::format("{} {}", dtype, shape))));
    }
    return id;
  };
  for (const ValueId id : graph.inputs)
    producers[id] = add(printable(graph.values[id].name), {}, ", style=rounded");
  for (const Node& node : graph.nodes) {
    const std::string id =
        add(printable(node.label()) + "\n" + printable(node.name), node.inputs, "");
    for (const ValueId output : node.outputs) producers[output] = id;
  }
  for (const auto& [name, value] : graph.outputs) add(printable(name), {value}, ", style=rounded");
  return text + "}\n";
}

}  // namespace upslope
