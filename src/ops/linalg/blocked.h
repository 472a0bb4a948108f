// The direct factorizations, without checks or gradients, on float32 or float64 matrices.
//
// Each cuts its matrices in half and recurses, so that nearly all of its work is matrix products,
// on any device. A narrow panel goes to a CPU kernel. An export recurses down to single columns
// instead, and so needs no operator of its own, in an .om file or in ONNX.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// X in A X = B, for the upper or lower triangle of A. The two have the same batch axes.
Tensor substitute(const Tensor& a, const Tensor& b, bool upper, bool has_unit_diagonal);

// L in A = L L^T. Where A stops being positive definite, the diagonal has 0 or NaN.
Tensor factor_cholesky(const Tensor& a);

// take_rows(A, order) = L U.
struct LuFactors {
  Tensor packed;  // U, and below the diagonal L, whose own diagonal is 1
  Tensor order;   // int64, [..., rows, 1]
  Tensor sign;    // that of the permutation, [..., 1, 1]
};
// With partial pivoting. A has at least as many rows as columns.
LuFactors factor_lu(const Tensor& a);
// The rows of each matrix in that order. The two have the same batch axes.
Tensor take_rows(const Tensor& x, const Tensor& order);

// A = Q R, where Q = I - V T V^T is a product of Householder reflections.
struct QrFactors {
  Tensor v;
  Tensor t;
  Tensor r;  // square
};
// A has at least as many rows as columns.
QrFactors factor_qr(const Tensor& a);

}  // namespace upslope
