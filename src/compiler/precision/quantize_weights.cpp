// int4 and int8-weights: the weights of matmuls, embedding tables and convolutions.
#include "compiler/bodies.h"
#include "compiler/precision/block_search.h"
#include "compiler/precision/powers.h"
#include "compiler/precision/precision.h"
#include "compiler/rewriter.h"
#include "core/digest.h"
#include "core/interrupt.h"
#include "kernels/problems.h"
#include "ops/conv/conv.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool can_quantize(const Tensor& weights) {
  const TracerScope untraced(nullptr);
  return weights.defined() && weights.size(1) >= kBlockUnit && all(isfinite(weights)).item() != 0;
}

// Whether two matrices are equal, as an embedding table is to a head that is tied to it.
bool are_tied(const Tensor& a, const Tensor& b) {
  const TracerScope untraced(nullptr);
  const auto have_equal_rows = [&](Dim rows) {
    return all(eq(narrow(a, 0, 0, rows), narrow(b, 0, 0, rows))).item() != 0;
  };
  return a.shape() == b.shape() && have_equal_rows(1) && have_equal_rows(a.dim(0));
}

// By a digest of the floats. Weights that several layers share are quantized for the first, so that
// the file still holds them once.
using KnownWeights = std::map<std::string, BlockWeights>;

Graph quantize_matrices(const Graph& graph, int64_t bits, const FloatLayers& kept,
                        KnownWeights& known) {
  const auto looks_up = [&](const Node& node) {
    return node.op == &kGatherOp && node.inputs.size() == 2 && !kept.contains(node.name) &&
           is_embedding(graph.values[node.inputs[0]].constant);
  };
  std::map<ValueId, std::optional<BlockWeights>> tables;
  for (const Node& node : graph.nodes) {
    if (looks_up(node)) tables[node.inputs[0]];
  }
  // The matmuls come first, since a table that is tied to one takes its form.
  const std::vector<Tensor> powers = estimate_powers(graph);
  std::map<const Node*, BlockWeights> matmuls;
  for (const Node& node : graph.nodes) {
    const Tensor weights = kept.contains(node.name) ? Tensor() : matmul_weights_of(graph, node);
    if (!can_quantize(weights)) continue;
    check_interrupt();
    const Tensor packed = contiguous(graph.values[node.inputs[1]].constant);
    const auto [entry, is_new] = known.try_emplace(
        fmt::format("{}{}{}", weights.dtype(), weights.shape(), digest_of(bytes_of(packed))));
    if (is_new) entry->second = quantize_in_blocks(weights, powers[node.inputs[0]], bits);
    matmuls[&node] = entry->second;
    for (auto& [id, table] : tables) {
      if (!table && are_tied(graph.values[id].constant, weights)) table = matmuls[&node];
    }
  }

  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Tensors inputs = values.of(node.inputs);
    if (const auto weights = matmuls.find(&node); weights != matmuls.end()) {
      return Tensors{
          cast(block_matmul(inputs[0], weights->second, inputs[2], /*rounds_input=*/true),
               inputs[0].dtype())};
    }
    // Weights that arrived quantized are not rounded again.
    if (node.op == &kBlockMatmulOp && !kept.contains(node.name)) {
      return Tensors{block_matmul(inputs[kBlockX], block_weights_of(*node.op, inputs, node.attrs),
                                  inputs[kBlockBias], /*rounds_input=*/true)};
    }
    if (!looks_up(node)) return std::nullopt;
    std::optional<BlockWeights>& table = tables[node.inputs[0]];
    if (!table) table = quantize_in_blocks(inputs[0], ones({}), bits);
    return Tensors{cast(block_rows(*table, inputs[1]), inputs[0].dtype())};
  });
}

// Each becomes int8, a cast to bfloat16 and a product with its scales. The runtime runs those two
// only once, since neither more than doubles its input.
Graph store_int8_filters(const Graph& graph, const FloatLayers& kept) {
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op != &kFusedConvOp || kept.contains(node.name)) return std::nullopt;
    const Tensor& packed = graph.values[node.inputs[1]].constant;  // [group, panel, K..., 16]
    if (!packed.defined() || packed.dtype() != DType::float32 || !surely_all(isfinite(packed)))
      return std::nullopt;
    const Tensor scales =
        maximum(amax(abs(packed), axis_range(2, packed.rank() - 1), true) / 127, 1e-30);
    const Tensor codes = values.builder().add_constant(quantize(packed, scales, 0, DType::int8));
    Tensors inputs = values.of(node.inputs);
    inputs[1] = cast(codes, DType::bfloat16) * scales;
    return keep_node(graph, node, inputs);
  });
}

}  // namespace

Graph to_block_weights(const Graph& model, int64_t bits, const FloatLayers& kept) {
  KnownWeights known;
  return for_each_graph(
      model, [&](const Graph& graph) { return quantize_matrices(graph, bits, kept, known); });
}

Graph to_int8_filters(const Graph& model, const FloatLayers& kept) {
  return for_each_graph(model, [&](const Graph& graph) { return store_int8_filters(graph, kept); });
}

}  // namespace upslope
