// Operators that read or write by index, other than those of upslope/ops.h.
#pragma once

#include <optional>

#include "ops/movement/movement.h"

namespace upslope {

/// A copy of the input with the elements of `src` written at `index` along an axis: the inverse of
/// `gather`.
///
/// Along axis 1 of a matrix, `result[i][index[i][j]]` is `src[i][j]`. `src` may be one number, or
/// larger than `index`.
Tensor scatter(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values);
/// As `scatter`, but the elements of `src` are added. Those with the same index add up.
Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values);
/// A copy of the input with the slices of `src` added at `index` along an axis.
///
/// Along axis 0, `src[i]` is added to `result[index[i]]`. Slices with the same index add up.
Tensor index_add(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values);
/// A copy of the input with the slices of `source` written at `index` along an axis: the inverse
/// of `index_select`.
Tensor index_copy(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values);
/// A copy with each element repeated along an axis: `[1, 2]` twice gives `[1, 1, 2, 2]`.
///
/// With no axis, the input is flattened first.
Tensor repeat_interleave(const Tensor& x, Dim times, std::optional<int64_t> axis);
/// Turns each class index into a row of int64 that is 1 at that index and 0 elsewhere.
///
/// The rows are a new last axis, of size `num_classes`. -1 stands for the largest index plus 1.
Tensor one_hot(const Tensor& classes, Dim num_classes);

// What scatter() and index_add() stand for. The source of the second is x with the axis in front.
Scatter element_scatter(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                        Combine combine);
Scatter slice_scatter(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                      Combine combine);

// A negative index would count from the end of an axis of that size. This puts it out of range, so
// that the gather or scatter refuses it, in a compiled model too.
Tensor without_wrapping(const Tensor& indices, Dim size);

}  // namespace upslope
