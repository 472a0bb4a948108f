/// @file
/// Operators that rearrange elements. A view shares its input's memory, so a write to either one
/// changes both.
#pragma once

#include <optional>
#include <vector>

#include "upslope/tensor.h"

namespace upslope {

// Views

/// The same elements, in row-major order, with another shape.
///
/// One size may be -1, which stands for whatever is left. The result is a view if the strides allow
/// one, and otherwise a copy.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Joins a range of axes, both ends included, into one axis. By default it joins them all.
///
/// The result is a view if the strides allow one, and otherwise a copy.
Tensor flatten(const Tensor& x, int64_t first_axis = 0, int64_t last_axis = -1);
/// A view without those of the given axes that have size 1.
Tensor squeeze(const Tensor& x, const Ints& axes);
/// A view with a new axis of size 1, at the given position of the result.
Tensor unsqueeze(const Tensor& x, int64_t axis);
/// A view with the axes in another order.
///
/// The list names the input's axis for each axis of the result: the order (2, 0, 1) turns the shape
/// `[a, b, c]` into `[c, a, b]`.
Tensor permute(const Tensor& x, const Ints& order);
/// A view with two axes swapped.
Tensor transpose(const Tensor& x, int64_t axis_a, int64_t axis_b);
/// A view with one axis moved to another position. The other axes keep their order.
Tensor movedim(const Tensor& x, int64_t from, int64_t to);
/// A view that is broadcast to a larger shape, with no copy.
///
/// Axes of size 1 can grow, and new ones can be added in front. A size of -1 keeps an axis as it
/// is. The repeats are one element in memory, so clone the result before writing to it.
Tensor expand(const Tensor& x, const Shape& shape);
/// A view of `length` elements along an axis, from `start` on. A negative start counts from the
/// end.
Tensor narrow(const Tensor& x, int64_t axis, Dim start, Dim length);
/// A view of Python's `x[start:end:step]` along one axis. The step may be negative.
Tensor slice(const Tensor& x, int64_t axis, std::optional<Dim> start, std::optional<Dim> end,
             int64_t step = 1);
/// A view of one position along an axis, without that axis. A negative index counts from the end.
Tensor select(const Tensor& x, int64_t axis, Dim index);
/// Cuts the input along an axis into views of the given lengths, which must add up to its size.
std::vector<Tensor> split(const Tensor& x, const Shape& lengths, int64_t axis = 0);

// Copies

/// Joins tensors end to end along an axis. Their other sizes must be equal.
Tensor cat(const std::vector<Tensor>& parts, int64_t axis = 0);
/// Joins tensors of one shape along a new axis: three of shape `[2]` give `[3, 2]`.
Tensor stack(const std::vector<Tensor>& parts, int64_t axis = 0);
/// Copies the slices at the given indices along an axis.
///
/// The indices may have several axes, which then take that axis's place. A negative index counts
/// from the end.
Tensor index_select(const Tensor& x, int64_t axis, const Tensor& indices);
/// Picks one element along an axis for each index. The result has the shape of the indices.
///
/// The indices have as many axes as the input. Along axis 1 of a matrix, `result[i][j]` is
/// `input[i][index[i][j]]`. A negative index counts from the end.
Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices);

}  // namespace upslope
