// From matrices to their diagonals, and back.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// A view of the diagonal of each matrix in two axes, which gives way to a new last axis.
///
/// An `offset` of 0 is the main diagonal, 1 the one above it, and -1 the one below.
Tensor diagonal(const Tensor& x, int64_t offset, int64_t row_axis, int64_t column_axis);
/// Square matrices of zeros, with the vectors in the input's last axis on a diagonal.
///
/// It takes the same `offset` and axes as `diagonal`, which undoes it.
Tensor diag_embed(const Tensor& x, int64_t offset, int64_t row_axis, int64_t column_axis);
/// Of a vector, a square matrix with that on a diagonal. Of a matrix, a copy of that diagonal.
///
/// A `diagonal` of 0 is the main one, 1 the one above it, and -1 the one below.
Tensor diag(const Tensor& x, int64_t offset);

}  // namespace upslope
