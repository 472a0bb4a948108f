// Sorting, running totals and selection.
#pragma once

#include "kernels/problems.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Works along the last axis.
extern const Op kScanOp;  // kind

// The positions of the first `count` elements in sorted order. It is stable; NaN is the largest.
Tensor argsort(const Tensor& x, int64_t axis, Dim count, bool descending);

// Each element combined with all before it. The result has x's type.
Tensor scan(ScanKind kind, const Tensor& x, int64_t axis);

// The positions in the flattened tensor of its elements that are not 0.
Tensor nonzero_positions(const Tensor& x);
// Those positions as a list of coordinates for each axis.
std::vector<Tensor> unravel(const Tensor& positions, const Shape& shape);

// Splits by lengths that are data. Each start gets a name, so that no formula grows with the count.
std::vector<Tensor> split_by_data(const Tensor& x, const Tensor& lengths, int64_t axis);

// Non-maximum suppression, of boxes [batch, count, 4] (lower corner, then upper) with scores
// [batch, classes, count]. Each row of the result lists its chosen boxes, and then -1s.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Tensor& max_chosen,
                           const Tensor& max_iou, const Tensor& min_score);

}  // namespace upslope
