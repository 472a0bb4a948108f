// softmax, log_softmax and logsumexp all start from one pass over the input, exp_sum().
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Attribute: axes. An eager call may add quick_gradient, which skips the extra pass that keeps the
// gradient accurate where a probability is near 1.
extern const Op kSoftmaxOp;
extern const Op kLogSoftmaxOp;

// The maximum m over `axes`, and sum(exp(x - m)) - 1, both with the axes kept and in x's compute
// type. The maximum's own term, 1, is left out so that it cannot round the small ones away.
Tensors exp_sum(const Tensor& x, const Ints& axes);

// The last step of each, from x and its exp_sum.
Tensor softmax_from(const Tensor& x, const Tensors& parts);
Tensor log_softmax_from(const Tensor& x, const Tensors& parts);

// exp(scores - maxima) * gradient, in the scores' type.
Tensor exp_sum_gradient(const Tensor& scores, const Tensor& maxima, const Tensor& gradient);

}  // namespace upslope
