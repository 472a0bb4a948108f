// Masks for attention(). scaled_dot_product_attention() is declared in upslope/ops.h.
#pragma once

#include "ops/gemm/attention.h"

namespace upslope {

// Applies a mask to the scores: a bool one keeps those where it is true, and any other is added.
void add_mask(AttentionOptions& options, const Tensor& mask);

// Keys or values with each head, on axis -3, repeated for the query heads that share it.
Tensor repeat_heads(const Tensor& x, const Tensor& query);

}  // namespace upslope
