// Sorting, running totals and selection.
#pragma once

#include "kernels/problems.h"
#include "ops/dispatch/call.h"

namespace upslope {

// A running sum, product or logsumexp along the last axis. Attribute: kind.
extern const Op kScanOp;

// Elements that were picked along an axis, and where they were.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// The elements in order along an axis, and their indices in the input, as `(values, indices)`.
///
/// The sort is always stable: equal elements keep their order. NaN counts as the largest.
ValuesAndIndices sort(const Tensor& x, int64_t axis, bool descending);
/// The `k` largest elements along an axis, and their indices in the input, as `(values, indices)`.
///
/// If `largest` is false, they are the smallest. They are always sorted, with the most extreme
/// first. NaN counts as the largest.
ValuesAndIndices topk(const Tensor& x, Dim k, int64_t axis, bool largest);
// The elements at `indices`, which have the axis with size 1 whatever `keepdim` is.
ValuesAndIndices pick_along(const Tensor& x, int64_t axis, const Tensor& indices, bool keepdim);
// The first maximum or minimum along an axis, which alone gets the gradient.
ValuesAndIndices max_along(const Tensor& x, int64_t axis, bool keepdim);
ValuesAndIndices min_along(const Tensor& x, int64_t axis, bool keepdim);

/// The running sum along an axis: `[1, 2, 3]` gives `[1, 3, 6]`.
///
/// The input is first converted to `dtype`, which by default is int64 for integers and bools.
Tensor cumsum(const Tensor& x, int64_t axis, std::optional<DType> dtype);

// The positions of the first `count` elements in sorted order. It is stable; NaN is the largest.
Tensor argsort(const Tensor& x, int64_t axis, Dim count, bool descending);

// Each element combined with all those before it along the axis. The result has x's type.
Tensor scan(ScanKind kind, const Tensor& x, int64_t axis);

// The positions in the flattened tensor of its elements that are not 0.
Tensor nonzero_positions(const Tensor& x);
// The coordinates of such int64 positions, along a new first or last axis. `shape` is not empty.
Tensor stacked_coordinates(const Tensor& positions, const Shape& shape, bool is_axis_last);
// The same, as a list of coordinates for each axis.
std::vector<Tensor> unravel(const Tensor& positions, const Shape& shape);

// split() for lengths that are known only when the model runs. Each part's start is a named size of
// its own; as the sum of all the lengths before it, its expression would grow with the count.
std::vector<Tensor> split_by_data(const Tensor& x, const Tensor& lengths, int64_t axis);

}  // namespace upslope
