#pragma once

#include "ops/call.h"

namespace upslope {

extern const Op kConcatOp;   // axis
extern const Op kInsertOp;   // starts, steps
extern const Op kGatherOp;   // the source, then indices
extern const Op kScatterOp;  // the source, values, then indices; accumulate

// `base` with `patch` written over it: what a slice with these starts and steps would read back.
Tensor insert(const Tensor& base, const Tensor& patch, const Shape& starts, const Shape& steps);

// An entry for each axis. Negative amounts cut.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& value);

// NumPy's source[i, j, ...] with an integer tensor for each of the leading axes.
Tensor gather_slices(const Tensor& source, TensorSpan indices);
// A copy of the source after source[i, j, ...] = values, or += if it accumulates.
Tensor scatter_slices(const Tensor& source, TensorSpan indices, const Tensor& values,
                      bool accumulate);

}  // namespace upslope
