#include "compiler/padding/padding.h"

#include <algorithm>

#include "compiler/padding/token_flow.h"
#include "ops/control.h"
#include "ops/gemm/attention.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr auto kKeep = [](const Node&, const NewValues&) { return std::optional<Tensors>(); };

ValueId add_index_input(Graph& graph, const char* name, const Shape& shape) {
  graph.inputs.push_back(static_cast<ValueId>(graph.values.size()));
  graph.values.push_back({.name = name, .type = {DType::int64, shape}});
  return graph.inputs.back();
}

// Each node that can runs on [1, rows, ...]. Its result is also spread back to [batch, length,
// ...], and that gather is dropped again unless some other node reads it.
Graph with_packed_rows(Graph graph) {
  const TokenFlow flow(graph);
  const Shape rows{1, Dim::named("?rows")};
  const ValueId texts = add_index_input(graph, "the text of each row", rows);
  const ValueId positions = add_index_input(graph, "the position of each row", rows);
  const ValueId places =
      add_index_input(graph, "the row of each token", {flow.batch(), flow.length()});

  std::map<std::pair<ValueId, int64_t>, Tensor> packed;  // by value and the rank of its reader
  const auto pack = [&](ValueId id, int64_t rank, const NewValues& values) {
    Tensor& result = packed[{id, rank}];
    if (result.defined()) return result;
    Shape shape = values[id].shape();
    while (std::ssize(shape) < rank) shape.insert(0, 1);
    if (shape[0] == 1 && shape[1] == 1) return result = values[id];
    shape[0] = flow.batch();
    shape[1] = flow.length();
    return result = gather_slices(expand(values[id], shape), values.of({texts, positions}));
  };
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Ints* whole = flow.whole_inputs(node);
    if (whole == nullptr) return std::nullopt;
    const int64_t rank = graph.values[node.outputs[0]].type.rank();
    Tensors inputs = values.of(node.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (std::ranges::count(*whole, i) == 0) inputs[i] = pack(node.inputs[i], rank, values);
    }
    Tensors results = call(*node.op, inputs, node.attrs);
    for (size_t i = 0; i < results.size(); ++i) {
      packed[{node.outputs[i], rank}] = results[i];
      results[i] = gather_slices(squeeze(results[i], {0}), values.of({places}));
    }
    return results;
  });
}

}  // namespace

Graph zero_padding(const Graph& graph) {
  const TokenFlow flow(graph);
  if (!flow.obstacle().empty())
    fail("its padding cannot be zeroed, since {}; compile it without that option", flow.obstacle());
  return rewrite(graph, kKeep, [&](NewValues& values) {
    const Tensor seen = flow.seen_tokens(values);
    for (const auto& [name, id] : graph.outputs) {
      const std::optional<int64_t> axis = flow.length_axis(id);
      if (!axis) continue;
      Shape shape(values[id].rank(), 1);
      shape[0] = flow.batch();
      shape[*axis] = flow.length();
      values[id] = where(reshape(seen, shape), values[id], cast(Tensor(0), values[id].dtype()));
    }
  });
}

std::optional<PackedGraphs> pack_tokens(const Graph& graph) {
  const TokenFlow flow(graph);
  const auto is_partial = [&](const GraphOutput& out) {
    return flow.length_axis(out.value).has_value();
  };
  if (!flow.obstacle().empty() || std::ranges::any_of(graph.outputs, is_partial))
    return std::nullopt;
  Graph without_outputs = graph;
  without_outputs.outputs.clear();
  Graph finder = rewrite(without_outputs, kKeep, [&](NewValues& values) {
    values.builder().add_output("needed", flow.needed_tokens(values));
  });
  // A check of a result is kept though nothing reads it, and would run the whole model. A random
  // mask would be drawn twice.
  const auto is_repeatable = [](const Node& node) {
    return node.op != &kAttentionOp &&
           (node.op->can_fold || node.op == &kCheckOp || node.op == &kReadSizesOp);
  };
  if (!std::ranges::all_of(finder.nodes, is_repeatable)) return std::nullopt;
  return PackedGraphs{.finder = std::move(finder), .packed = with_packed_rows(graph)};
}

}  // namespace upslope
