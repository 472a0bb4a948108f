// Matrix products of one fixed rank, which only Python offers.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// The dot product of two vectors of one length.
Tensor dot(const Tensor& a, const Tensor& b);
/// The product of two matrices: `[m, k]` times `[k, n]`. For other ranks, use `matmul`.
Tensor mm(const Tensor& a, const Tensor& b);
/// The products of two batches of matrices: `[b, m, k]` times `[b, k, n]`.
Tensor bmm(const Tensor& a, const Tensor& b);
/// The outer product of two vectors: `result[i][j]` is `input[i] * vec2[j]`.
Tensor outer(const Tensor& a, const Tensor& b);

}  // namespace upslope
