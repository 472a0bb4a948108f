#pragma once

#include "ops/call.h"

namespace upslope {

// Attribute: axes.
extern const Op kSoftmaxOp;
extern const Op kLogSoftmaxOp;

// The maximum m over `axes`, and sum(exp(x - m)) - 1; with the axes kept, in x's compute type.
Tensors exp_sum(const Tensor& x, const Ints& axes);

}  // namespace upslope
