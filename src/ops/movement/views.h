#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// The primitives that copy nothing, each with its attributes.
extern const Op kReshapeOp;  // shape
extern const Op kPermuteOp;  // order
extern const Op kExpandOp;   // shape
extern const Op kSliceOp;    // starts, shape, steps: each with an entry for every axis

// Attributes: lengths, axis. It is one operator so that its gradient is one concatenation.
extern const Op kSplitOp;

// Checks that `shape` elements, `steps` apart from `starts`, lie inside `whole`.
void check_region(std::string_view op, const Shape& whole, const Shape& starts, const Shape& shape,
                  const Shape& steps);

// x, with `size` as the size of that axis. If the two are not known to be equal, a reshape checks
// that when the model runs.
Tensor require_size(const Tensor& x, int64_t axis, Dim size);

// A view of the block of that shape whose first element is at `starts`.
Tensor crop(const Tensor& x, const Shape& starts, const Shape& shape);

}  // namespace upslope
