// The primitives that copy elements to other places, and helpers that are built on them.
#pragma once

#include "kernels/combine.h"
#include "ops/dispatch/call.h"

namespace upslope {

extern const Op kConcatOp;    // axis
extern const Op kInsertOp;    // starts, steps
extern const Op kGatherOp;    // the source, then indices
extern const Op kScatterOp;   // the source, values, then indices; accumulate
extern const Op kTriangleOp;  // matrices and a diagonal; upper

// A copy of `base` with `patch` written into the slice that has these starts and steps.
Tensor insert(const Tensor& base, const Tensor& patch, const Shape& starts, const Shape& steps);

// Pads with a constant. The lists have an entry for each axis, and a negative amount cuts.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& value);

// NumPy's source[i, j, ...] with an integer tensor for each of the leading axes.
Tensor gather_slices(const Tensor& source, TensorSpan indices);
// The indices for gather_slices() or scatter_slices() that gather(x, axis, indices) stands for.
Tensors element_indices(const Tensor& x, int64_t axis, const Tensor& indices);

// A copy of the source after source[i, j, ...] = values, or += and so on.
Tensor scatter_slices(const Tensor& source, TensorSpan indices, const Tensor& values,
                      Combine combine);

// The arguments of such a call, for a caller that may write in place.
struct Scatter {
  Scatter(const Tensor& source, TensorSpan indices, const Tensor& values, Combine combine);
  Attrs attrs() const { return {{"accumulate", static_cast<int64_t>(combine)}}; }
  Tensor result() const { return call_one(kScatterOp, inputs, attrs()); }

  Tensors inputs;  // kScatterOp's
  Combine combine;
};

// pad() along one axis.
Tensor pad_axis(const Tensor& x, int64_t axis, Dim before, Dim after, const Tensor& value = 0);
// A view with one axis reversed.
Tensor flip(const Tensor& x, int64_t axis);
// Reshapes one axis into several. One size may be -1.
Tensor split_axis(const Tensor& x, int64_t axis, const Shape& sizes);
// Repeats each element along an axis: a, b becomes a, a, b, b.
Tensor repeat_each(const Tensor& x, int64_t axis, Dim times);
// The same bits, as another type of the same width.
Tensor bitcast(const Tensor& x, DType dtype);

// The inverse of a view: returns `source` with the viewed elements replaced by `part`.
Tensor write_through_view(const Op& op, const Attrs& attrs, const Tensor& source,
                          const Tensor& part);

}  // namespace upslope
