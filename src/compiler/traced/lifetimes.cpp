#include "compiler/traced/lifetimes.h"

#include <algorithm>
#include <numeric>

#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"

namespace upslope {

bool is_elementwise(const Node& node) {
  return node.op == &kElementwiseOp && !node.attrs.has("contiguous");
}

bool is_opaque(const Node& node) {
  return !is_view(node) && !is_elementwise(node) && node.op != &kReduceOp;
}

double estimated_bytes(const TensorType& type) {
  auto bytes = static_cast<double>(item_size(type.dtype));
  for (const Dim size : type.shape)
    bytes *= size.is_number() ? static_cast<double>(size.number()) : 64;
  return bytes;
}

Lifetimes::Lifetimes(const Graph& graph)
    : graph_(graph),
      bases_(graph.values.size()),
      producers_(graph.values.size(), kNone),
      readers_(graph.values.size()),
      opaque_before_(1, 0) {
  std::iota(bases_.begin(), bases_.end(), 0);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    opaque_before_.push_back(opaque_before_.back() + (is_opaque(node) ? 1 : 0));
    if (is_view(node)) {
      bases_[node.outputs[0]] = bases_[node.inputs[0]];
      continue;
    }
    for (const ValueId id : node.inputs) readers_[bases_[id]].push_back(index);
    for (const ValueId id : node.outputs) producers_[id] = index;
  }
  for (const GraphOutput& output : graph.outputs) readers_[bases_[output.value]].push_back(kNone);
}

bool Lifetimes::is_alive_at(ValueId value, size_t position) const {
  return producer(value) == kNone || (!readers(value).empty() && readers(value).back() >= position);
}

bool Lifetimes::can_delay(std::span<const size_t> nodes, size_t from, size_t to) const {
  if (!has_opaque_node_between(from, to)) return true;
  double saved = 0;
  double held = 0;
  std::set<ValueId> seen;
  for (const size_t index : nodes) {
    for (const ValueId id : graph_.nodes[index].inputs) {
      if (seen.insert(base_of(id)).second && !is_alive_at(id, to))
        held += estimated_bytes(graph_.values[base_of(id)].type);
    }
    for (const ValueId id : graph_.nodes[index].outputs) {
      seen.insert(id);
      if (is_alive_at(id, to)) saved += estimated_bytes(graph_.values[id].type);
    }
  }
  // The margin is for biases and the like.
  return held <= saved * 1.125;
}

}  // namespace upslope
