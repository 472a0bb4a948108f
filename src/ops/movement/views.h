#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

extern const Op kReshapeOp;  // shape
extern const Op kPermuteOp;  // order
extern const Op kExpandOp;   // shape
extern const Op kSliceOp;    // starts, shape, steps: each with an entry for every axis

// lengths, axis. It is one operator so that its gradient is one concatenation.
extern const Op kSplitOp;

// Checks that `shape` elements, `steps` apart from `starts`, lie inside `whole`.
void check_region(std::string_view op, const Shape& whole, const Shape& starts, const Shape& shape,
                  const Shape& steps);

// The elements from `starts` on.
Tensor crop(const Tensor& x, const Shape& starts, const Shape& shape);

}  // namespace upslope
