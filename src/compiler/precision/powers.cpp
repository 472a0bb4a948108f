#include "compiler/precision/powers.h"

#include "compiler/rewriter.h"
#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/packing.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "ops/reduce/normalization.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Tensor squared(const Tensor& x) { return square(cast(x, DType::float32)); }

Tensor power_of(const Graph& graph, const Node& node, const std::vector<Tensor>& powers) {
  const TensorType& type = graph.values[node.outputs[0]].type;
  const auto of_input = [&](size_t index) {
    const Tensor vector = by_channel(graph.values[node.inputs[index]], type, type.rank() - 1);
    if (vector.defined()) return squared(vector);
    const Tensor& power = powers[node.inputs[index]];
    return power.shape() == Shape{type.shape.back()} ? power : mean(power);
  };
  if (const Tensor weights = matmul_weights_of(graph, node); weights.defined())
    return matmul(squared(weights), expand(powers[node.inputs[0]], {weights.dim(1)})) + of_input(2);
  if (node.op == &kRmsNormOp || node.op == &kLayerNormOp)
    return of_input(0) / mean(of_input(0)) * of_input(1);
  if (single_op(node) == ScalarOp::add) return of_input(0) + of_input(1);
  if (single_op(node) == ScalarOp::mul) return of_input(0) * of_input(1);
  // An activation keeps the channels in their order, if not their sizes.
  if (node.op == &kReshapeOp || (node.op == &kElementwiseOp && node.inputs.size() == 1))
    return of_input(0);
  const Tensor table = node.op == &kGatherOp ? graph.values[node.inputs[0]].constant : Tensor();
  if (table.defined() && table.rank() == 2 && node.inputs.size() == 2)
    return mean(squared(table), {0});

  // Any other node only hands on the level of its inputs.
  std::vector<Tensor> levels;
  for (const ValueId id : node.inputs) {
    const Value& input = graph.values[id];
    if (is_floating(input.type.dtype) && !input.constant.defined())
      levels.push_back(mean(powers[id]));
  }
  return levels.empty() ? ones({}) : mean(stack(levels));
}

}  // namespace

Tensor matmul_weights_of(const Graph& graph, const Node& node) {
  if (node.op != &kFusedMatmulOp) return {};
  const Tensor& packed = graph.values[node.inputs[1]].constant;
  if (!packed.defined() || packed.dtype() == DType::float64) return {};
  return squeeze(unpack_panels(packed, graph.values[node.inputs[2]].type.shape[0]), {0});
}

std::vector<Tensor> estimate_powers(const Graph& graph) {
  std::vector<Tensor> powers(graph.values.size(), ones({}));
  for (const Node& node : graph.nodes) {
    if (node.outputs.size() != 1) continue;
    const auto& [dtype, shape] = graph.values[node.outputs[0]].type;
    // A longer axis is no layer's channels, and a vector for it could be any size.
    constexpr int64_t kMaxChannels = 1 << 20;
    if (is_floating(dtype) && !shape.empty() && shape.back().is_number() &&
        surely_less(shape.back(), kMaxChannels))
      powers[node.outputs[0]] = power_of(graph, node, powers);
  }
  return powers;
}

}  // namespace upslope
