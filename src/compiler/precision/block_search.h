// Chooses the scales and zero points of block-quantized weights (ops/gemm/block_weights.h).
#pragma once

#include "graph/graph.h"
#include "ops/gemm/block_weights.h"

namespace upslope {

// For each value, a guess at the mean square of each index along its last axis, made from the
// weights alone. It is undefined where there is none.
std::vector<Tensor> estimate_powers(const Graph& graph);

// `weights` is [channels, K], and finite. It minimises the squared error of the product with an
// input whose K elements have those mean squares; `powers` may be undefined.
BlockWeights quantize_in_blocks(const Tensor& weights, const Tensor& powers, int64_t bits);

// The [channels, K] weights of a fused matmul. Undefined unless they are constant floats.
Tensor matmul_weights_of(const Graph& graph, const Node& node);

}  // namespace upslope
