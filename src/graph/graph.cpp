#include "graph/graph.h"

#include <algorithm>

#include "ops/control.h"

namespace upslope {

namespace {

// Expressions share subexpressions, so each is visited only once.
void add_with_subexpressions(Dim size, std::set<int64_t>& codes) {
  if (size.is_number() || !codes.insert(DimCode::of(size)).second) return;
  const DimParts parts = parts_of(size);
  add_with_subexpressions(parts.left, codes);
  add_with_subexpressions(parts.right, codes);
}

bool can_define_sizes(const Node& node) {
  return node.op == &kReadSizesOp || is_control_flow(node);
}

bool has_custom_nodes(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.op == &kCustomOp || std::ranges::any_of(node.bodies(), [](const Graph* body) {
             return has_custom_nodes(*body);
           });
  });
}

}  // namespace

SmallVector<const Graph*, 2> Node::bodies() const {
  SmallVector<const Graph*, 2> graphs;
  if (body) graphs.push_back(body.get());
  if (else_body) graphs.push_back(else_body.get());
  return graphs;
}

bool is_control_flow(const Node& node) { return node.op == &kLoopOp || node.op == &kIfOp; }

std::span<const Dim> defined_sizes(const Node& node) {
  if (!can_define_sizes(node)) return {};
  return node.attrs.get<Shape>("names");
}

void for_each_needed_size(const Node& node, FunctionRef<void(Dim)> visit) {
  for (const Attr& attr : node.attrs) {
    const auto* sizes = std::get_if<Shape>(&attr.value);
    if (sizes == nullptr || can_define_sizes(node)) continue;
    for (const Dim size : *sizes) visit(size);
  }
  for (const Graph* body : node.bodies()) {
    for (const Node& inner : body->nodes) for_each_needed_size(inner, visit);
  }
}

void add_needed_names(const Node& node, std::set<int64_t>& codes) {
  for_each_needed_size(node, [&](Dim size) { add_with_subexpressions(size, codes); });
}

// A node is live if it is a check, or if a later live node reads one of its outputs, or needs a
// size that it defines.
void remove_unused(Graph& graph) {
  const bool defines_sizes = std::ranges::any_of(graph.nodes, can_define_sizes);
  std::set<int64_t> needed;
  const auto is_needed = [&](Dim name) { return needed.contains(DimCode::of(name)); };
  std::vector<bool> is_used(graph.values.size(), false);
  for (const ValueId input : graph.inputs) is_used[input] = true;
  for (const GraphOutput& output : graph.outputs) is_used[output.value] = true;
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op != &kCheckOp &&
        std::ranges::none_of(node->outputs, [&](ValueId id) -> bool { return is_used[id]; }) &&
        std::ranges::none_of(defined_sizes(*node), is_needed)) {
      continue;
    }
    if (defines_sizes) add_needed_names(*node, needed);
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
    for (std::shared_ptr<const Graph>* body : {&node.body, &node.else_body}) {
      if (!*body || !has_custom_nodes(**body)) continue;
      auto bound = std::make_shared<Graph>(**body);
      bind_custom_operators(*bound, operators);
      *body = std::move(bound);
    }
  }
}

}  // namespace upslope
