// Padding that copies a tensor's own elements.
#pragma once

#include "kernels/pad_mode.h"
#include "ops/dispatch/call.h"

namespace upslope {

extern const Op kPadEdgesOp;  // before, after, mode

// Of a list of pads, what is added and what is cut. The other amounts become 0.
Shape positive_parts(Shape amounts);
Shape negative_parts(Shape amounts);

// As pad(), but the padding copies elements of x. A negative amount cuts first.
Tensor pad_edges(const Tensor& x, const Shape& before, const Shape& after, PadMode mode);

// The gradient of kPadEdgesOp: each element of the padding is added to the one that it copied.
Tensor fold_edges(const Tensor& padded, const Attrs& attrs);

}  // namespace upslope
