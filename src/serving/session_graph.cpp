#include "serving/session_graph.h"

#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "graph/choices.h"
#include "kernels/problems.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/kv_cache.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// What lies past the length is never read. It is there so that the mask's shape does not change.
Tensor padded_mask(const Tensor& mask, Dim length, Dim capacity) {
  if (mask.rank() == 0 || mask.dim(-1) == 1) return mask;
  Shape shape = mask.shape();
  shape.back() = length;
  const Tensor whole = expand(mask, shape);
  shape.back() = capacity;
  return insert(repeated(0, shape, mask.dtype()), whole, Shape(shape.size(), 0),
                Shape(shape.size(), 1));
}

// Where new entries are written follows from data, and they must overwrite nothing.
void check_continues(const Tensor& filled, const Tensor& lengths, Dim added, Dim longest) {
  static const auto fits = make_program<4>(
      "fits", [](const Expr& before, const Expr& length, const Expr& count, const Expr& most) {
        const Expr continues = scalar::eq(scalar::maximum(length - count, 0), before);
        return scalar::le(length, most) * (continues + scalar::lt(before, 0));
      });
  check(all(elementwise(fits, Tensors{filled, lengths, size_tensor(added), size_tensor(longest)},
                        DType::int64, DType::boolean)),
        "the attention mask must keep what it had for the past, and have a 1 for each new token; "
        "only the first run may have padding");
}

}  // namespace

bool can_rewrite_for_sessions(const Graph& graph) {
  return choices_in(graph).empty() && has_checked_ranks(graph);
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

std::optional<size_t> find_counted_mask(const Graph& graph) {
  const Uses uses(graph);
  ValueId value = std::ranges::find(graph.nodes, &kExtendCacheOp, &Node::op)->inputs[2];
  while (uses.producer(value) != nullptr && !uses.producer(value)->inputs.empty())
    value = uses.producer(value)->inputs[0];
  const auto input = std::ranges::find(graph.inputs, value);
  if (input == graph.inputs.end() || graph.values[value].type.rank() != 2) return std::nullopt;
  return input - graph.inputs.begin();
}

Graph with_cache_buffers(Graph graph, std::span<const CachePorts> caches, bool uses_float16) {
  if (caches.empty()) return graph;
  const Dim capacity = Dim::named("?capacity");
  for (const CachePorts& cache : caches) {
    Value& buffer = graph.values[graph.inputs[cache.input]];
    Value length{.name = "the length of " + buffer.name,
                 .type = {DType::uint8, {std::exchange(buffer.type.shape[2], capacity), 0}}};
    if (uses_float16) buffer.type.dtype = DType::float16;
    graph.inputs.push_back(static_cast<ValueId>(graph.values.size()));
    graph.values.push_back(std::move(length));
  }
  const Node& first_cache = *std::ranges::find(graph.nodes, &kExtendCacheOp, &Node::op);
  const auto filled = static_cast<ValueId>(graph.values.size());
  graph.inputs.push_back(filled);
  graph.values.push_back({.name = kFilledName, .type = {DType::int64, {Dim::named("?sequences")}}});
  graph.outputs.push_back({kFilledName, first_cache.inputs[2]});

  std::map<std::pair<ValueId, int64_t>, Tensor> padded_masks;
  // Nodes that shared a body share the new one, which saves several megabytes.
  std::map<const Graph*, std::pair<Node, TensorType>> first_with_body;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    Tensors inputs = values.of(node.inputs);
    Attrs attrs = node.attrs;
    if (&node == &first_cache) {
      check_continues(values[filled], inputs[2], inputs[1].dim(2),
                      graph.values[node.outputs[0]].type.shape[2]);
    }
    if (node.op == &kExtendCacheOp) {
      inputs[1] = cast(inputs[1], inputs[0].dtype());
      attrs.set("capacity", Shape{capacity});
    } else if (node.op == &kCachedAttentionOp && inputs[kCachedKeys].dim(2) == capacity) {
      const Dim length = graph.values[node.inputs[kCachedKeys]].type.shape[2];
      for (size_t i = kCachedInputs; i < inputs.size(); ++i) {
        Tensor& padded = padded_masks[{node.inputs[i], DimCode::of(length)}];
        if (!padded.defined()) padded = padded_mask(inputs[i], length, capacity);
        inputs[i] = padded;
      }
    } else {
      return std::nullopt;
    }
    if (const auto first = first_with_body.find(node.body.get()); first != first_with_body.end()) {
      Node copy = first->second.first;
      copy.name = node.name;
      return values.builder().append(std::move(copy), inputs, {&first->second.second, 1});
    }
    const Tensor result = call_one(*node.op, inputs, attrs);
    first_with_body[node.body.get()] = {values.builder().graph().nodes.back(), type_of(result)};
    return Tensors{result};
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
        return Tensors{crop(whole, {0, whole.dim(1) - 1, 0}, {whole.dim(0), 1, whole.dim(2)})};
      }));
}

}  // namespace upslope
