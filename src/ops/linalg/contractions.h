// Products that are built on matmul, and that only Python offers. Each `///` comment is that
// operator's docstring.
#pragma once

#include <optional>

#include "upslope/tensor.h"

namespace upslope {

/// `beta * input + alpha * (mat1 @ mat2)`, for two matrices. If `beta` is 0, `input` is not read.
Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
             const Tensor& alpha);
/// As `addmm`, for two batches of matrices.
Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
               const Tensor& alpha);
/// As `addmm`, with the sum of the products of two batches of matrices.
Tensor addbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
              const Tensor& alpha);
/// As `addmm`, with the product of a matrix and a vector.
Tensor addmv(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
             const Tensor& alpha);
/// As `addmm`, with the outer product of two vectors.
Tensor addr(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
            const Tensor& alpha);

/// The product of a matrix and a vector: `[m, k]` times `[k]` gives `[m]`.
Tensor mv(const Tensor& a, const Tensor& b);
/// The dot product of each row of one tensor with each row of another: `[a..., k]` and `[b..., k]`
/// give `[a..., b...]`. A 0-d tensor just multiplies.
Tensor inner(const Tensor& a, const Tensor& b);
/// Sums the products of two tensors along pairs of axes. The result has the other axes of `a`, and
/// then those of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& axes_of_a, const Ints& axes_of_b);
/// The Kronecker product: a block for each element of `input`, which is that element times `other`.
Tensor kron(const Tensor& a, const Tensor& b);
/// The cross product of the vectors along an axis of size 3. The other axes broadcast.
Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> axis);

}  // namespace upslope
