#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Minus the log_softmax of the scores along their last axis, at the class that the second input
// picks in each row. It is there for its gradient rule: no graph holds it.
extern const Op kPickedLossOp;

// Minus the log_softmax of `scores`, given the exp_sum of their rows.
Tensor negative_log_softmax(const Tensor& scores, const Tensors& parts);

}  // namespace upslope
