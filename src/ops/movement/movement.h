#pragma once

#include "ops/dispatch/call.h"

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
// The indices that gather(x, axis, indices) passes to that.
Tensors element_indices(const Tensor& x, int64_t axis, const Tensor& indices);

// .om files store these numbers.
enum class Combine : uint8_t { replace, add, multiply, min, max };
// A copy of the source after source[i, j, ...] = values, or += and so on.
Tensor scatter_slices(const Tensor& source, TensorSpan indices, const Tensor& values,
                      Combine combine);

Tensor pad_axis(const Tensor& x, int64_t axis, Dim before, Dim after, const Tensor& value = 0);
Tensor flip(const Tensor& x, int64_t axis);
// Reshapes one axis into several. One size may be -1.
Tensor split_axis(const Tensor& x, int64_t axis, const Shape& sizes);
// a, b becomes a, a, b, b.
Tensor repeat_each(const Tensor& x, int64_t axis, Dim times);
// The same bits, as another type of the same width.
Tensor bitcast(const Tensor& x, DType dtype);

}  // namespace upslope
