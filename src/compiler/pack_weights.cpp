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

// A product, with the nodes after it that have been folded in so far.
struct Product {
  const Node* node;
  int64_t channel_axis;  // of the output
  Tensor weights;        // output channels first
  Tensor bias;
  const Node* last;
};

// Tries to fold in the reader of the product's latest value.
bool absorb_next(const Graph& graph, const Uses& uses, Product& product) {
  const ValueId value = product.last->outputs[0];
  const TensorType& type = graph.values[value].type;
  const Node* next = uses.sole_reader(value);
  const std::optional<ScalarOp> op = next == nullptr ? std::nullopt : single_op(*next);
  if (!op || next->inputs.size() != 2 || graph.values[next->outputs[0]].type != type) return false;
  const bool comes_first = next->inputs[0] == value;
  const Tensor operand =
      by_channel(graph.values[next->inputs[comes_first ? 1 : 0]], type, product.channel_axis);
  if (!operand.defined()) return false;
  // Folding into 16-bit weights would round them a second time.
  const bool is_plain_bias = *op == ScalarOp::add && product.last == product.node;
  if (type.dtype != compute_type(type.dtype) && !is_plain_bias) return false;

  Tensor weights = product.weights;
  Tensor bias;
  if (*op == ScalarOp::add || (*op == ScalarOp::sub && comes_first)) {
    bias = *op == ScalarOp::add ? product.bias + operand : product.bias - operand;
  } else if (*op == ScalarOp::mul || (*op == ScalarOp::div && comes_first)) {
    const auto scale = *op == ScalarOp::mul ? mul : div;
    weights = scale(weights, along_channels(operand, weights.rank() + 1));
    bias = scale(product.bias, operand);
    if (!surely_all(isfinite(weights))) return false;
  }
  if (!bias.defined() || !surely_all(isfinite(bias))) return false;
  product = {product.node, product.channel_axis, weights, bias, next};
  return true;
}

std::optional<Product> find_product(const Graph& graph, const Node& node) {
  if (node.op != &kConvOp && node.op != &kMatmulOp) return std::nullopt;
  const Tensor& weights = graph.values[node.inputs[1]].constant;
  const TensorType& output = graph.values[node.outputs[0]].type;
  if (!weights.defined() || weights.numel() == 0) return std::nullopt;
  if (node.op == &kConvOp) {
    return Product{&node, 1, weights, zeros({weights.dim(0)}, output.dtype), &node};
  }
  if (weights.rank() != 2) return std::nullopt;
  return Product{&node, output.rank() - 1, transpose(weights, 0, 1),
                 zeros({weights.dim(1)}, output.dtype), &node};
}

Tensor emit(const Product& product, const Tensor& x) {
  Attrs attrs = product.node->attrs;
  attrs.set("epilogue", identity_program());
  if (product.node->op == &kMatmulOp) {
    return call_one(kFusedMatmulOp, {x, pack_matmul_weights(product.weights), product.bias}, attrs);
  }
  const Tensor packed = pack_conv_weights(product.weights, attrs.integer("groups"));
  return call_one(kFusedConvOp, {x, packed, product.bias}, attrs);
}

}  // namespace

Graph pack_weights(const Graph& graph) {
  const Uses uses(graph);
  std::unordered_map<const Node*, Tensor> results;  // by the last node that each has absorbed
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (std::optional<Product> product = find_product(graph, node)) {
      while (absorb_next(graph, uses, *product)) {
      }
      results[product->last] = emit(*product, values[node.inputs[0]]);
    }
    const auto result = results.find(&node);
    return result == results.end() ? std::nullopt : std::optional(Tensors{result->second});
  });
}

}  // namespace upslope
