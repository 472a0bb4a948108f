// Exporters write a decoder's cache as cat(past, new), repeat its heads, and attend to the result.
// This makes it an extend_cache and a cached_attention, which repeat nothing and can run in place.
#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "ops/creation.h"
#include "ops/gemm/kv_cache.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The concatenation of an input and new entries along the positions, if the value is that with each
// head repeated or not, and with its batch axes grouped in any way.
const Node* find_cache(const Graph& graph, const Uses& uses, ValueId value, bool is_transposed) {
  for (const Node* node = uses.producer(value); node != nullptr; node = uses.producer(value)) {
    if (node->inputs.empty()) return nullptr;
    value = node->inputs[0];
    const Shape& from = graph.values[value].type.shape;
    const Shape& to = graph.values[node->outputs[0]].type.shape;
    const int64_t rank = std::ssize(to);
    if (node->op == &kConcatOp) {
      const DType dtype = graph.values[value].type.dtype;
      const bool matches = !is_transposed && rank == 4 && node->attrs.integer("axis") == 2 &&
                           node->inputs.size() == 2 &&
                           std::ranges::count(graph.inputs, value) > 0 &&
                           (dtype == DType::float32 || dtype == DType::float16);
      return matches ? node : nullptr;
    }
    if (rank < 3) return nullptr;
    Ints swap = axis_range(0, rank);
    std::swap(swap[rank - 2], swap[rank - 1]);
    const bool repeats = node->op == &kExpandOp && from.size() == to.size() &&
                         std::equal(from.begin(), from.end() - 3, to.begin());
    if (node->op == &kPermuteOp && node->attrs.integers("order") == swap) {
      is_transposed = !is_transposed;
    } else if (!(node->op == &kReshapeOp || repeats) || !have_equal_matrices(from, to)) {
      return nullptr;
    }
  }
  return nullptr;
}

// The keys' and the values' concatenations, if attention can read those themselves.
std::optional<std::array<const Node*, 2>> find_caches(const Graph& graph, const Uses& uses,
                                                      const Node& node) {
  if (node.op != &kAttentionOp) return std::nullopt;
  const std::array caches{find_cache(graph, uses, node.inputs[1], true),
                          find_cache(graph, uses, node.inputs[2], false)};
  const auto shape_of = [&](ValueId id) -> const Shape& { return graph.values[id].type.shape; };
  // [batch, heads, L, width], or with the heads in groups, [batch, groups, heads of one, L, width].
  const Shape& queries = shape_of(node.inputs[0]);
  const Shape& result = shape_of(node.outputs[0]);
  const int64_t rank = std::ssize(queries);
  if (caches[0] == nullptr || caches[1] == nullptr || (rank != 4 && rank != 5) ||
      result.size() != queries.size() ||
      !std::equal(result.begin(), result.end() - 1, queries.begin()))
    return std::nullopt;
  for (size_t i = 0; i < 2; ++i) {
    const Shape& entries = shape_of(caches.at(i)->inputs[1]);
    const Shape& seen = shape_of(node.inputs[1 + i]);
    const bool fits = seen.size() == queries.size() && seen[0] == entries[0] &&
                      entries[0] == queries[0] && entries[2] == queries[rank - 2] &&
                      entries[1] == shape_of(caches[0]->inputs[1])[1] && entries[1].is_number() &&
                      (seen[1] == queries[1] || (seen[1] == 1 && rank == 4)) &&
                      (rank == 4 || seen[2] == 1 || seen[2] == queries[2]) &&
                      shape_of(caches.at(i)->inputs[0])[2] == shape_of(caches[0]->inputs[0])[2];
    if (!fits) return std::nullopt;
  }
  const bool has_other_offset =
      node.attrs.has("causal_offset") &&
      node.attrs.get<Shape>("causal_offset") != Shape{shape_of(caches[0]->inputs[0])[2]};
  return has_other_offset ? std::nullopt : std::optional(caches);
}

// As [batch, heads, L, positions], or 1 along any of those.
Tensor with_merged_heads(Tensor mask, const Tensor& queries) {
  if (queries.rank() == 4 || mask.rank() < 3) return mask;
  while (mask.rank() < 5) mask = unsqueeze(mask, 0);
  if (mask.dim(1) != 1 || mask.dim(2) != 1)
    mask = expand(mask, {mask.dim(0), queries.dim(1), queries.dim(2), mask.dim(3), mask.dim(4)});
  return flatten(mask, 1, 2);
}

// Each layer computes its lengths and its mask anew. This leaves one of each.
Graph share_equal_nodes(const Graph& graph) {
  std::vector<ValueId> first_equal;
  std::map<std::tuple<DType, int64_t, std::string>, ValueId> numbers;
  for (const Value& value : graph.values) {
    first_equal.push_back(static_cast<ValueId>(first_equal.size()));
    if (!value.constant.defined() || value.constant.numel() != 1) continue;
    const std::span<const std::byte> bytes = bytes_of(value.constant);
    const std::string text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    first_equal.back() =
        numbers.try_emplace({value.type.dtype, value.type.rank(), text}, first_equal.back())
            .first->second;
  }
  Graph shared = graph;
  std::map<std::pair<const Op*, std::vector<ValueId>>, std::vector<const Node*>> seen;
  for (Node& node : shared.nodes) {
    for (ValueId& id : node.inputs) id = first_equal[id];
    if (!node.op->can_fold || is_control_flow(node) || node.outputs.size() != 1) continue;
    std::vector<const Node*>& earlier = seen[{node.op, node.inputs}];
    const auto equal = std::ranges::find(earlier, node.attrs, &Node::attrs);
    constexpr size_t kMaxCandidates = 16;
    if (equal != earlier.end()) {
      first_equal[node.outputs[0]] = (*equal)->outputs[0];
    } else if (earlier.size() < kMaxCandidates) {
      earlier.push_back(&node);
    }
  }
  remove_unused(shared);
  return shared;
}

Graph use_cached_attention(const Graph& graph,
                           const std::map<const Node*, std::array<const Node*, 2>>& matches) {
  std::set<const Node*> concatenations;
  for (const auto& [node, caches] : matches) concatenations.insert(caches.begin(), caches.end());
  const auto lengths_of = [](const Tensor& past, const Tensor& entries) {
    return repeated(size_tensor(past.dim(2) + entries.dim(2)), {entries.dim(0)}, DType::int64);
  };
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Tensors inputs = values.of(node.inputs);
    if (concatenations.contains(&node)) {
      return Tensors{extend_cache(inputs[0], inputs[1], lengths_of(inputs[0], inputs[1]),
                                  inputs[0].dim(2) + inputs[1].dim(2))};
    }
    const auto match = matches.find(&node);
    if (match == matches.end()) return std::nullopt;
    const auto [keys, cached_values] = match->second;
    CachedAttentionOptions options{.scoring = attention_options(node.attrs)};
    options.is_causal = std::exchange(options.scoring.causal_offset, std::nullopt).has_value();
    for (const Tensor& mask : std::span(inputs).subspan(3))
      options.scoring.score_inputs.push_back(with_merged_heads(mask, inputs[0]));
    const Tensor result = cached_attention(
        flatten(inputs[0], 1, -3), values[keys->outputs[0]], values[cached_values->outputs[0]],
        lengths_of(values[keys->inputs[0]], values[keys->inputs[1]]), options);
    return Tensors{
        inputs[0].rank() == 4 ? result : reshape(result, graph.values[node.outputs[0]].type.shape)};
  });
}

}  // namespace

Graph recognize_caches(const Graph& graph) {
  const Uses uses(graph);
  std::map<const Node*, std::array<const Node*, 2>> matches;
  for (const Node& node : graph.nodes) {
    if (const auto caches = find_caches(graph, uses, node)) matches[&node] = *caches;
  }
  if (!matches.empty()) return share_equal_nodes(use_cached_attention(graph, matches));
  const bool has_caches = std::ranges::count(graph.nodes, &kExtendCacheOp, &Node::op) > 0;
  return has_caches ? share_equal_nodes(graph) : graph;
}

}  // namespace upslope
