#include "autograd/drawing.h"

#include <unordered_map>

#include "autograd/history.h"
#include "core/dot.h"
#include "core/error.h"

namespace upslope::autograd {

std::string to_dot(TensorSpan outputs, const std::map<std::string, Tensor>& names) {
  std::unordered_map<const Node*, std::string> labels;
  for (const auto& [name, tensor] : names) labels[history_of(tensor).node.get()] += name + "\n";

  std::vector<const Node*> nodes;
  std::unordered_map<const Node*, size_t> numbers;
  const auto number_of = [&](const Edge& edge) {
    const auto [entry, is_new] = numbers.try_emplace(edge.node.get(), nodes.size());
    if (is_new) nodes.push_back(edge.node.get());
    return entry->second;
  };
  for (const Tensor& output : outputs) {
    if (!history_of(output).node)
      fail("to_dot: the tensor does not require a gradient, so it has no graph");
    number_of(history_of(output));
  }
  std::string text = "digraph {\n  node [shape=box]\n";
  for (size_t number = 0; number < nodes.size(); ++number) {
    const Node& node = *nodes[number];
    std::string label = labels[&node] + node.name();
    for (const Node::Output& output : node.outputs)
      label += fmt::format("\n{} {}", output.dtype, output.shape);
    text += fmt::format("  n{} [label={}{}]\n", number, dot_quoted(label),
                        node.is_leaf() ? ", style=rounded" : "");
    for (const Edge& input : node.inputs) {
      if (input.node) text += fmt::format("  n{} -> n{}\n", number_of(input), number);
    }
  }
  return text + "}\n";
}

}  // namespace upslope::autograd
