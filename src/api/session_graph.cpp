#include "api/session_graph.h"

#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "graph/choices.h"
#include "kernels/problems.h"
#include "ops/creation.h"
#include "ops/gemm/kv_cache.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {

// A file may declare any types for a node, so they are checked against its shape rule.
bool can_rewrite_for_sessions(const Graph& graph) {
  const auto is_known = [&](const Node& node) {
    if (node.op == nullptr) return false;
    if (node.op->shape_rule == nullptr || node.outputs.empty()) return true;
    TensorTypes inputs;
    for (const ValueId id : node.inputs) inputs.push_back(graph.values[id].type);
    return std::ranges::equal(infer_types(*node.op, inputs, node.attrs), node.outputs,
                              [&](const TensorType& type, ValueId id) {
                                return type.rank() == graph.values[id].type.rank();
                              });
  };
  return choices_in(graph).empty() && std::ranges::all_of(graph.nodes, is_known);
}

std::vector<CachePorts> find_growable_caches(const Graph& graph) {
  std::vector<CachePorts> caches = find_cache_ports(graph);
  if (std::ranges::count(graph.nodes, &kExtendCacheOp, &Node::op) != std::ssize(caches)) return {};
  const Uses uses(graph);
  const auto is_cache = [&](ValueId id) {
    return uses.producer(id) != nullptr && uses.producer(id)->op == &kExtendCacheOp;
  };
  // Any other reader would see the capacity.
  for (const Node& node : graph.nodes) {
    const bool reads_caches = node.op == &kCachedAttentionOp &&
                              is_cache(node.inputs[kCachedKeys]) &&
                              is_cache(node.inputs[kCachedValues]);
    if (std::ranges::count_if(node.inputs, is_cache) != (reads_caches ? 2 : 0)) return {};
  }
  // The session must know each length before the run.
  Shape given;
  for (const ValueId id : graph.inputs)
    given.append(graph.values[id].type.shape.begin(), graph.values[id].type.shape.end());
  for (const CachePorts& cache : caches) {
    const auto is_given = [&](Dim name) { return std::ranges::count(given, name) > 0; };
    const Dim past = graph.values[graph.inputs[cache.input]].type.shape[2];
    if (parts_of(past).op != DimOp::name ||
        !std::ranges::all_of(names_in(cache.capacity + cache.added), is_given))
      return {};
  }
  return caches;
}

Graph with_cache_buffers(Graph graph, std::span<const CachePorts> caches, bool uses_float16) {
  const Dim capacity = Dim::named("?capacity");
  for (const CachePorts& cache : caches) {
    Value& buffer = graph.values[graph.inputs[cache.input]];
    Value length{.name = "the length of " + buffer.name,
                 .type = {DType::uint8, {std::exchange(buffer.type.shape[2], capacity), 0}}};
    if (uses_float16) buffer.type.dtype = DType::float16;
    graph.inputs.push_back(static_cast<ValueId>(graph.values.size()));
    graph.values.push_back(std::move(length));
  }
  std::map<std::pair<ValueId, int64_t>, Tensor> padded_masks;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    Tensors inputs = values.of(node.inputs);
    if (node.op == &kExtendCacheOp)
      return Tensors{
          extend_cache(inputs[0], cast(inputs[1], inputs[0].dtype()), inputs[2], capacity)};
    if (node.op != &kCachedAttentionOp || inputs[kCachedKeys].dim(2) != capacity)
      return std::nullopt;
    const Dim length = graph.values[node.inputs[kCachedKeys]].type.shape[2];
    for (size_t i = kCachedInputs; i < inputs.size(); ++i) {
      if (inputs[i].rank() == 0 || inputs[i].dim(-1) == 1) continue;
      Tensor& padded = padded_masks[{node.inputs[i], DimCode::of(length)}];
      Shape shape = inputs[i].shape();
      shape.back() = length;
      Shape whole = shape;
      whole.back() = capacity;
      if (!padded.defined()) {
        padded = insert(repeated(0, whole, inputs[i].dtype()), expand(inputs[i], shape),
                        Shape(shape.size(), 0), Shape(shape.size(), 1));
      }
      inputs[i] = padded;
    }
    return call(*node.op, inputs, node.attrs);
  });
}

Graph with_last_positions(const Graph& graph, const std::set<std::string>& outputs) {
  const Uses uses(graph);
  std::set<ValueId> cut;
  for (const auto& [name, id] : graph.outputs) {
    if (outputs.contains(name) && uses.readers(id).size() == 1) cut.insert(id);
  }
  return hoist_slices(
      rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
        if (node.outputs.size() != 1 || !cut.contains(node.outputs[0])) return std::nullopt;
        const Tensor whole = keep_node(graph, node, values.of(node.inputs))[0];
        return Tensors{narrow(whole, 1, whole.dim(1) - 1, 1)};
      }));
}

}  // namespace upslope
