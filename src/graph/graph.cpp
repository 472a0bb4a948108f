#include "graph/graph.h"

#include <algorithm>

#include "ops/control.h"

namespace upslope {

namespace {

bool defines_names(const Node& node) { return node.op == &kReadSizesOp || node.op == &kLoopOp; }

// Formulas share their parts, so each is walked once.
void add_with_parts(Dim size, std::set<int64_t>& codes) {
  if (size.is_number() || !codes.insert(DimCode::of(size)).second) return;
  const DimParts parts = parts_of(size);
  add_with_parts(parts.left, codes);
  add_with_parts(parts.right, codes);
}

}  // namespace

void add_needed_names(const Node& node, std::set<int64_t>& codes) {
  for (const Attr& attr : node.attrs) {
    const auto* sizes = std::get_if<Shape>(&attr.value);
    if (sizes == nullptr || defines_names(node)) continue;
    for (const Dim size : *sizes) add_with_parts(size, codes);
  }
  if (!node.body) return;
  for (const Node& inner : node.body->nodes) add_needed_names(inner, codes);
}

void remove_unused(Graph& graph) {
  const bool has_new_names = std::ranges::any_of(graph.nodes, defines_names);
  std::set<int64_t> needed;
  const auto is_needed = [&](Dim name) { return needed.contains(DimCode::of(name)); };
  std::vector<bool> is_used(graph.values.size(), false);
  for (const ValueId input : graph.inputs) is_used[input] = true;
  for (const GraphOutput& output : graph.outputs) is_used[output.value] = true;
  std::vector<Node> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) -> bool { return is_used[id]; }) &&
        !(defines_names(*node) &&
          std::ranges::any_of(node->attrs.get<Shape>("names"), is_needed))) {
      continue;
    }
    if (has_new_names) add_needed_names(*node, needed);
    for (const ValueId id : node->inputs) is_used[id] = true;
    for (const ValueId id : node->outputs) is_used[id] = true;
    nodes.push_back(std::move(*node));
  }
  std::ranges::reverse(nodes);
  graph.nodes = std::move(nodes);

  std::vector<ValueId> new_ids;
  std::vector<Value> values;
  for (size_t id = 0; id < graph.values.size(); ++id) {
    new_ids.push_back(static_cast<ValueId>(values.size()));
    if (is_used[id]) values.push_back(std::move(graph.values[id]));
  }
  graph.values = std::move(values);
  for (ValueId& id : graph.inputs) id = new_ids[id];
  for (GraphOutput& output : graph.outputs) output.value = new_ids[output.value];
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) id = new_ids[id];
    for (ValueId& id : node.outputs) id = new_ids[id];
  }
}

void bind_custom_operators(Graph& graph, const CustomOperators& operators) {
  for (Node& node : graph.nodes) {
    if (node.op == &kCustomOp) bind_custom_operator(node.attrs, operators);
    if (!node.body) continue;
    auto body = std::make_shared<Graph>(*node.body);
    bind_custom_operators(*body, operators);
    node.body = std::move(body);
  }
}

}  // namespace upslope
