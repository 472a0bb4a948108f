// Linear systems, determinants, and the Cholesky and QR factorizations. Each `///` comment is that
// operator's docstring.
#pragma once

#include <string>

#include "ops/linalg/blocked.h"

namespace upslope {

// A result, and for each matrix an int32 that is 0, or else counts the pivots up to the first that
// is unusable.
struct WithStatus {
  Tensor result;
  Tensor status;
};

/// The solution X of `A @ X = B`, or of `X @ A = B` unless `left`, for each square matrix A.
///
/// Batch axes broadcast. B holds vectors if it has one axis, or the shape of A without its last
/// axis. A singular matrix raises `LinAlgError`.
Tensor solve(const Tensor& a, const Tensor& b, bool left);
WithStatus try_solve(const Tensor& a, const Tensor& b, bool left);
/// As `solve`, for the `upper` or lower triangle of A. The rest of A is not read, nor is its
/// diagonal with `unitriangular`, which takes that as 1.
///
/// A 0 on the diagonal gives inf or NaN, and no error.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left,
                        bool unitriangular);
/// The inverse of each square matrix. A singular one raises `LinAlgError`.
Tensor inv(const Tensor& a);

/// The lower triangular L with `A = L @ L.mT`, for each symmetric and positive definite matrix A.
///
/// Only the lower triangle of A is read. With `upper`, the upper one is, and the result is `L.mT`.
/// A matrix that is not positive definite raises `LinAlgError`. The gradient is symmetric.
Tensor cholesky(const Tensor& a, bool upper);
WithStatus try_cholesky(const Tensor& a, bool upper);

/// The sign of each square matrix's determinant, and the logarithm of its absolute value, as
/// `(sign, logabsdet)`. For a singular matrix they are 0 and -inf.
Tensors slogdet(const Tensor& a);

/// `(Q, R)` with `A = Q @ R`, where Q has orthonormal columns and R is upper triangular.
///
/// For `[..., m, n]`, Q has `min(m, n)` columns if `mode` is 'reduced', and m if it is 'complete'.
/// With 'r', Q is empty. The gradient needs independent columns, and a Q no wider than A.
Tensors qr(const Tensor& a, const std::string& mode);

// factor_lu() of square matrices, with a gradient: `packed`, `order` as [..., n], and the status.
Tensors lu_with_gradient(const Tensor& a);

// The rest is for autograd. None of these operators becomes a graph's node.

extern const Op kTriangularSolveOp;  // A and B; upper, unit
extern const Op kFactoredSolveOp;    // A, B, and A's LuFactors; transposed
extern const Op kLogDeterminantOp;   // A, and its LuFactors
extern const Op kLuOp;               // A with its rows in order, and its packed factors
extern const Op kCholeskyOp;
extern const Op kQrOp;  // A, no wider than it is tall; complete

// X in A X = B, or in A^T X = B, from the factors of A. The batch axes are the same.
Tensor solve_factored(const Tensor& a, const Tensor& b, const LuFactors& factors, bool transposes);

}  // namespace upslope
