// The operators that rearrange elements, other than those of upslope/ops.h.
#pragma once

#include <vector>

#include "upslope/tensor.h"

namespace upslope {

/// A copy with the order of the elements reversed along each of the given axes.
Tensor flip_axes(const Tensor& x, const Ints& axes);
/// A copy that tiles the input, with a count for each axis: `[1, 2]` twice gives `[1, 2, 1, 2]`.
///
/// Counts beyond the number of axes add axes in front.
Tensor repeat(const Tensor& x, const Shape& counts);
// The same, but the result may be a view of x.
Tensor tile(const Tensor& x, const Shape& counts);
/// Undoes broadcasting: sums the input down to a shape that broadcasts to its own.
Tensor sum_to_size(const Tensor& x, const Shape& sizes);

/// A view with one axis split into several, of the given sizes. One size may be -1.
Tensor unflatten(const Tensor& x, int64_t axis, const Shape& sizes);
// A view with all the axes in reverse order.
Tensor reverse_axes(const Tensor& x);

// split() into parts of one length, of which the last may be shorter.
std::vector<Tensor> split_evenly(const Tensor& x, int64_t length, int64_t axis);
/// Cuts the input along an axis into `chunks` views of equal length, of which the last may be
/// shorter.
///
/// The length is rounded up, so there may be fewer: 6 elements in 4 chunks give 3 views of 2.
std::vector<Tensor> chunk(const Tensor& x, int64_t count, int64_t axis);
/// A view of each position along an axis, without that axis: the rows of a matrix, for axis 0.
std::vector<Tensor> unbind(const Tensor& x, int64_t axis);

/// The lower triangle of each matrix in the last two axes, with zeros above it.
///
/// `diagonal` is the last one that is kept: 0 is the main diagonal, and 1 the one above it.
Tensor tril(const Tensor& x, const Tensor& diagonal);
/// The upper triangle of each matrix in the last two axes, with zeros below it.
///
/// `diagonal` is the first one that is kept: 0 is the main diagonal, and 1 the one above it.
Tensor triu(const Tensor& x, const Tensor& diagonal);
// How far each element of x's matrices lies above the main diagonal.
Tensor diagonal_offsets(const Tensor& x);

}  // namespace upslope
