#include "runtime/caches.h"

#include <algorithm>

#include "kernels/problems.h"
#include "ops/control.h"
#include "ops/gemm/kv_cache.h"

namespace upslope {
namespace {

using Codes = std::set<int64_t>;

// A node from a file may have any number of inputs.
bool extends_cache(const Node& node) {
  return node.op == &kExtendCacheOp && node.inputs.size() == 3;
}

Dim capacity_of(const Node& node) { return product(node.attrs.get<Shape>("capacity")); }

void add_names(const Shape& shape, Codes& codes) {
  for (const Dim size : shape) {
    for (const Dim name : names_in(size)) codes.insert(DimCode::of(name));
  }
}

// The names in the node's attributes, and in the shapes of its operands.
Codes names_of(const Graph& graph, const Node& node) {
  Codes codes;
  for_each_needed_size(node, [&](Dim size) { add_names({size}, codes); });
  for (const ValueId id : node.inputs) add_names(graph.values[id].type.shape, codes);
  return codes;
}

// The names that the lengths and masks depend on, other than those in the shapes of the caches and
// their new entries.
Codes find_growing_names(const Graph& graph) {
  Codes growing;
  Codes fixed;
  std::vector<bool> is_source(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    size_t first_source = node->inputs.size();
    if (extends_cache(*node)) {
      for (const size_t i : {0, 1}) add_names(graph.values[node->inputs[i]].type.shape, fixed);
      first_source = 2;
    } else if (node->op == &kCachedAttentionOp) {
      first_source = kCachedLengths;
    } else if (std::ranges::any_of(node->outputs,
                                   [&](ValueId id) -> bool { return is_source[id]; })) {
      growing.merge(names_of(graph, *node));
      first_source = 0;
    }
    for (size_t i = first_source; i < node->inputs.size(); ++i) is_source[node->inputs[i]] = true;
  }
  std::erase_if(growing, [&](int64_t code) { return fixed.contains(code); });
  return growing;
}

// Such a node relies on its place among the others.
bool is_ordered(const Node& node) {
  return is_control_flow(node) || node.op == &kReadSizesOp ||
         (node.op == &kCheckOp && node.attrs.has("choice"));
}

}  // namespace

std::vector<CachePorts> find_cache_ports(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes, extends_cache)) return {};
  std::vector<int> reads(graph.values.size());
  std::map<ValueId, size_t> inputs;
  std::map<ValueId, size_t> outputs;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++reads[id];
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) inputs[graph.inputs[i]] = i;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    outputs[graph.outputs[i].value] = i;
    ++reads[graph.outputs[i].value];
  }
  std::vector<CachePorts> ports;
  for (const Node& node : graph.nodes) {
    if (extends_cache(node) && reads[node.inputs[0]] == 1 && inputs.contains(node.inputs[0]) &&
        outputs.contains(node.outputs[0]) && graph.values[node.inputs[1]].type.rank() == 4)
      ports.push_back({.input = inputs[node.inputs[0]],
                       .output = outputs[node.outputs[0]],
                       .capacity = capacity_of(node),
                       .added = graph.values[node.inputs[1]].type.shape[2]});
  }
  return ports;
}

size_t move_prelude_first(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  if (std::ranges::none_of(nodes, extends_cache) || std::ranges::any_of(nodes, is_ordered))
    return 0;
  const Codes growing = find_growing_names(graph);
  const auto any_of = [](const std::vector<ValueId>& ids, const std::vector<bool>& flags) {
    return std::ranges::any_of(ids, [&](ValueId id) -> bool { return flags[id]; });
  };
  std::vector<bool> follows_cache(graph.values.size());
  std::vector<bool> is_in_prelude(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool follows = extends_cache(nodes[i]) || any_of(nodes[i].inputs, follows_cache);
    for (const ValueId id : nodes[i].outputs) follows_cache[id] = follows;
    const auto grows = [&](int64_t code) { return growing.contains(code); };
    is_in_prelude[i] = !follows && (nodes[i].op == &kCheckOp ||
                                    std::ranges::any_of(names_of(graph, nodes[i]), grows));
  }
  std::vector<bool> is_needed(graph.values.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    is_in_prelude[i] = is_in_prelude[i] || any_of(nodes[i].outputs, is_needed);
    for (const ValueId id : nodes[i].inputs) is_needed[id] = is_needed[id] || is_in_prelude[i];
  }
  std::vector<Node> ordered;
  ordered.reserve(nodes.size());
  for (const bool wanted : {true, false}) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (is_in_prelude[i] == wanted) ordered.push_back(std::move(nodes[i]));
    }
  }
  nodes = std::move(ordered);
  return std::ranges::count(is_in_prelude, true);
}

Shape sizes_of_plans(const Graph& graph) {
  Codes codes;  // those that are here already are not taken apart
  for (const Node& node : graph.nodes) {
    if (extends_cache(node) && parts_of(capacity_of(node)).op == DimOp::max)
      codes.insert(DimCode::of(capacity_of(node)));
  }
  const Codes whole = codes;
  for (const Node& node : graph.nodes) add_needed_names(node, codes);
  Shape sizes;
  for (const int64_t code : codes) {
    const Dim size = DimCode::to_dim(code);
    if (whole.contains(code) || parts_of(size).op == DimOp::name) sizes.push_back(size);
  }
  return sizes;
}

}  // namespace upslope
