// Each of these is a MatrixRoutine. Its comment lists its inputs, and after the arrow its outputs.
#pragma once

#include "kernels/cpu/linalg/matrices.h"

namespace upslope::cpu {

// A [n, n], B [n, k] -> X [n, k], where A X = B. Only that triangle of A is read. With `IsUnit`,
// its diagonal counts as 1.
template <bool IsUpper, bool IsUnit>
void substitute(std::span<const DenseMatrix> matrices);

// A [n, n] -> L [n, n], from the lower triangle. Where A stops being positive definite, the
// diagonal of L has 0 or NaN.
void factor_cholesky(std::span<const DenseMatrix> matrices);

// A [m, n] with m >= n -> L and U in one matrix [m, n], the row of A that each of its rows stands
// for [m, 1], and the sign of that permutation [1, 1].
void factor_lu(std::span<const DenseMatrix> matrices);

// A^T [n, m] with m >= n -> V^T [n, m], T [n, n], R [n, n], where Q = I - V T V^T.
void factor_qr(std::span<const DenseMatrix> matrices);

// In the two below, a matrix that is not finite gives NaN throughout. The outputs for vectors may
// have no rows, and the vectors are then not computed.

// A [n, n] -> the eigenvalues in ascending order [1, n], the eigenvectors as rows [n, n], and a
// workspace [1, n]. Only the lower triangle is read.
void decompose_symmetric(std::span<const DenseMatrix> matrices);

// A [n, n] -> the singular values in descending order [1, n], U^T [n, n], V^T [n, n].
void decompose_singular(std::span<const DenseMatrix> matrices);

}  // namespace upslope::cpu
