// Eigenvalues, singular values, and what is built on them. These iterate until they converge, in
// float64 on the CPU, so no export can hold them. Each `///` comment is that operator's docstring.
#pragma once

#include <string>

#include "ops/dispatch/call.h"

namespace upslope {

/// `(eigenvalues, eigenvectors)` of each symmetric matrix: the values in ascending order, and the
/// vectors as columns, each with its largest element positive. It cannot be exported.
///
/// Only the lower triangle is read, or the upper one if `UPLO` is 'U'. The gradient is symmetric.
/// That of the vectors needs distinct eigenvalues.
Tensors eigh(const Tensor& a, const std::string& triangle);
/// The eigenvalues that `eigh` gives, without the work for the vectors.
Tensor eigvalsh(const Tensor& a, const std::string& triangle);

/// The singular value decomposition `(U, S, Vh)` of each matrix, with S in descending order. It
/// cannot be exported.
///
/// Without `full_matrices`, `A = U * S[..., None, :] @ Vh`. With it, U and Vh are completed to
/// square matrices, whose further vectors pass no gradient. The gradient of the vectors needs
/// distinct singular values.
Tensors svd(const Tensor& a, bool full_matrices);
/// The singular values that `svd` gives, without the work for the vectors.
Tensor svdvals(const Tensor& a);

/// The Moore-Penrose pseudo-inverse of each matrix. It cannot be exported.
///
/// A singular value counts as 0 unless it exceeds both `atol` and `rtol` times the largest. By
/// default `rtol` is the type's epsilon times the longer side, or 0 if `atol` is positive. With
/// `hermitian` the matrix is symmetric, and only its lower triangle is read.
Tensor pinv(const Tensor& a, const Tensor& atol, const Tensor& rtol, bool hermitian);
/// How many singular values of each matrix are not 0, by the rule of `pinv`.
Tensor matrix_rank(const Tensor& a, const Tensor& atol, const Tensor& rtol, bool hermitian);

// The rest is for autograd. None of these operators becomes a graph's node.

extern const Op kEighOp;  // gives the values and the vectors
extern const Op kSvdOp;   // gives S, U and Vh; complete
extern const Op kPinvOp;  // A, atol and rtol

}  // namespace upslope
