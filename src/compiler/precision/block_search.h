// Chooses the scales and zero points of block-quantized weights (ops/gemm/block_weights.h).
#pragma once

#include "ops/gemm/block_weights.h"

namespace upslope {

// `weights` is [channels, K], and finite. It minimises the squared error of the product with an
// input whose K elements have those powers (powers.h).
BlockWeights quantize_in_blocks(const Tensor& weights, const Tensor& powers, int64_t bits);

}  // namespace upslope
