// The losses of a classifier. cross_entropy() is declared in upslope/ops.h.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// The losses against class indices. No graph holds them, so only their callers check the inputs:
// scores [..., classes], int64 targets [...], and a weight for each class or a 0-d tensor for none.
// Attributes: ignore_index, reduction. The outputs are the loss and the sum of the targets'
// weights.
extern const Op kNllLossOp;
extern const Op kCrossEntropyOp;

// The outputs of kCrossEntropyOp, given the exp_sum of the scores.
Tensors cross_entropy_from(TensorSpan inputs, const Tensors& parts, const Attrs& attrs);

// What those two operators make of each target.
struct ClassTargets {
  Tensor counts;   // false where it is ignored
  Tensor classes;  // 0 there
  Tensor shares;   // its class's weight, and 0 there
};
ClassTargets class_targets(TensorSpan inputs, const Attrs& attrs);

// Throws unless a loss's reduction is "mean", "sum" or "none".
void check_reduction(std::string_view op, std::string_view reduction);

/// The negative log-likelihood loss: minus the input's log-probability of each target class.
///
/// The classes lie along axis 1 of the input, or are its only axis. `target` holds class indices,
/// in the input's shape without that axis. After `log_softmax`, this gives `cross_entropy`.
///
/// - `weight` has a factor for each class. The mean divides by the sum of the targets' factors.
/// - Positions whose target is `ignore_index` are left out.
/// - `reduction` is "mean", "sum", or "none" for the loss at each position.
Tensor nll_loss(const Tensor& x, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                const std::string& reduction);

}  // namespace upslope
