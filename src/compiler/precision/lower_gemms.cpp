#include "compiler/precision/lower_gemms.h"

#include <algorithm>

#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"

namespace upslope {

bool can_lower(const Graph& graph, const Node& node, const FloatLayers& kept) {
  if ((node.op != &kFusedConvOp && node.op != &kFusedMatmulOp) || kept.contains(node.name))
    return false;
  const Tensor& packed = graph.values[node.inputs[1]].constant;  // [group, panel, K..., 16]
  if (!packed.defined() || packed.dtype() != DType::float32) return false;
  const int64_t k = packed.numel() / packed.size(0) / packed.size(1) / packed.size(-1);
  return k <= kMaxInt8K && !graph.values[node.inputs[0]].constant.defined();
}

std::vector<bool> find_lowered_values(const Graph& graph, NodeFilter is_lowered) {
  const Uses uses(graph);
  std::vector<bool> marked(graph.values.size());
  const auto is_lowered_conv = [&](const Node* node) {
    return node != nullptr && node->op == &kFusedConvOp && is_lowered(*node);
  };
  for (const Node& node : graph.nodes) {
    if (is_lowered(node)) marked[node.inputs[0]] = true;
    if (single_op(node) != ScalarOp::add) continue;
    const std::array terms = {uses.producer(node.inputs[0]), uses.producer(node.inputs[1])};
    // Nodes are stored in the order in which they run, so the lower address is the earlier one.
    if (std::ranges::all_of(terms, is_lowered_conv) && terms[0] != terms[1])
      marked[std::ranges::min(terms)->outputs[0]] = true;
  }
  return marked;
}

Graph lower_gemms(const Graph& graph, const GemmLowering& lowering) {
  const Uses uses(graph);
  const std::vector<bool> has_low_form = find_lowered_values(graph, lowering.is_lowered);
  std::vector<Tensor> low_forms(graph.values.size());

  // Between convolutions a value exists only in low precision, and other readers, such as a
  // residual add, convert it back. These readers keep the exact value alive: the graph's outputs;
  // a matmul, since a transformer's residual stream would lose too much; a convolution that stays
  // in float32; and a loop or an if, which may hold any of those.
  const auto needs_float32 = [&](const Node* reader) {
    return reader == nullptr || reader->op == &kFusedMatmulOp || is_control_flow(*reader) ||
           (reader->op == &kFusedConvOp && !lowering.is_lowered(*reader));
  };

  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    std::optional<Tensors> results;
    if (lowering.is_lowered(node)) {
      Tensor& x = low_forms[node.inputs[0]];
      if (!x.defined()) x = lowering.from_float32(node.inputs[0], values[node.inputs[0]]);
      // Fusion may leave only this form, and a dump or a comparison finds its scale by name.
      values.builder().set_value_name(x, graph.values[node.inputs[0]].name);
      results = {lowering.gemm(node, x, values)};
    }

    // The rest is for any node whose result will exist only in low precision. A lowered GEMM takes
    // that from low_forms; other readers get the conversion back, which is dropped if unread.
    if (node.outputs.size() != 1 || !has_low_form[node.outputs[0]]) return results;
    const ValueId id = node.outputs[0];
    if (std::ranges::any_of(uses.readers(id), needs_float32)) return results;

    if (node.op == &kPoolOp && node.attrs.get<std::string>("kind") == "max") {
      // Rounding keeps the order of numbers, so it may come first, and the pool reads fewer bytes.
      low_forms[id] =
          call_one(kPoolOp, {lowering.from_float32(id, values[node.inputs[0]])}, node.attrs);
    } else {
      if (!results) results = keep_node(graph, node, values.of(node.inputs));
      low_forms[id] = lowering.from_float32(id, (*results)[0]);
    }
    values.builder().set_value_name(low_forms[id], graph.values[id].name);
    return Tensors{lowering.to_float32(id, low_forms[id])};
  });
}

}  // namespace upslope
