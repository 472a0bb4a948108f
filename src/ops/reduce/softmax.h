#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Attribute: axes. In eager calls, quick_gradient gives up the digits of a near-certain element.
extern const Op kSoftmaxOp;
extern const Op kLogSoftmaxOp;

// The maximum m over `axes`, and sum(exp(x - m)) - 1; with the axes kept, in x's compute type.
Tensors exp_sum(const Tensor& x, const Ints& axes);

// The last step of each, from x and its exp_sum.
Tensor softmax_from(const Tensor& x, const Tensors& parts);
Tensor log_softmax_from(const Tensor& x, const Tensors& parts);

}  // namespace upslope
