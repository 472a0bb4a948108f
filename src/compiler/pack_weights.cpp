// Turns each GEMM with constant weights into its fused form, whose weights are packed as the
// kernels read them (ops/gemm/packing.h). On the way, (x * w + b) * s + t becomes
// x * (w * s) + (b * s + t), for any constants s and t that vary only by output channel.
#include <unordered_map>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "core/dtype.h"
#include "ops/conv/conv.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// A GEMM, with the nodes after it that have been folded in so far.
struct Gemm {
  const Node* node;
  int64_t channel_axis;  // of the output
  Tensor weights;        // output channels first
  Tensor bias;
  const Node* last;  // the latest of those nodes, or the GEMM itself
};

// Tries to fold in the reader of the GEMM's latest value.
bool fold_next(const Graph& graph, const Uses& uses, Gemm& gemm) {
  const ValueId value = gemm.last->outputs[0];
  const TensorType& type = graph.values[value].type;
  const Node* next = uses.sole_reader(value);
  const std::optional<ScalarOp> op = next == nullptr ? std::nullopt : single_op(*next);
  if (!op || next->inputs.size() != 2 || graph.values[next->outputs[0]].type != type) return false;
  const bool comes_first = next->inputs[0] == value;
  const Tensor operand =
      by_channel(graph.values[next->inputs[comes_first ? 1 : 0]], type, gemm.channel_axis);
  if (!operand.defined()) return false;
  // Folding into 16-bit weights would round them a second time.
  const bool is_plain_bias = *op == ScalarOp::add && gemm.last == gemm.node;
  if (type.dtype != compute_type(type.dtype) && !is_plain_bias) return false;

  Tensor weights = gemm.weights;
  Tensor bias;
  if (*op == ScalarOp::add || (*op == ScalarOp::sub && comes_first)) {
    bias = *op == ScalarOp::add ? gemm.bias + operand : gemm.bias - operand;
  } else if (*op == ScalarOp::mul || (*op == ScalarOp::div && comes_first)) {
    const auto scale = *op == ScalarOp::mul ? mul : div;
    weights = scale(weights, along_channels(operand, weights.rank() + 1));
    bias = scale(gemm.bias, operand);
    if (!surely_all(isfinite(weights))) return false;
  }
  if (!bias.defined() || !surely_all(isfinite(bias))) return false;
  gemm.weights = std::move(weights);
  gemm.bias = std::move(bias);
  gemm.last = next;
  return true;
}

std::optional<Gemm> find_gemm(const Graph& graph, const Node& node) {
  if (node.op != &kConvOp && node.op != &kMatmulOp) return std::nullopt;
  const Tensor& weights = graph.values[node.inputs[1]].constant;
  const TensorType& output = graph.values[node.outputs[0]].type;
  if (!weights.defined() || weights.numel() == 0) return std::nullopt;
  const bool is_conv = node.op == &kConvOp;
  if (!is_conv && weights.rank() != 2) return std::nullopt;
  return Gemm{.node = &node,
              .channel_axis = is_conv ? 1 : output.rank() - 1,
              .weights = is_conv ? weights : transpose(weights, 0, 1),
              .bias = zeros({weights.dim(is_conv ? 0 : 1)}, output.dtype),
              .last = &node};
}

Tensor call_fused(const Gemm& gemm, const Tensor& x) {
  Attrs attrs = gemm.node->attrs;
  attrs.set("epilogue", identity_program());
  if (gemm.node->op == &kMatmulOp) {
    return call_one(kFusedMatmulOp, {x, pack_matmul_weights(gemm.weights), gemm.bias}, attrs);
  }
  const Tensor packed = pack_conv_weights(gemm.weights, attrs.integer("groups"));
  return call_one(kFusedConvOp, {x, packed, gemm.bias}, attrs);
}

}  // namespace

Graph pack_weights(const Graph& graph) {
  const Uses uses(graph);
  std::unordered_map<const Node*, Tensor> results;  // by the last node folded into each
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (std::optional<Gemm> gemm = find_gemm(graph, node)) {
      while (fold_next(graph, uses, *gemm)) {
      }
      results[gemm->last] = call_fused(*gemm, values[node.inputs[0]]);
    }
    const auto result = results.find(&node);
    return result == results.end() ? std::nullopt : std::optional(Tensors{result->second});
  });
}

}  // namespace upslope
