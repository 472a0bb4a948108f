// The losses of a classifier. cross_entropy() is declared in upslope/ops.h.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Minus the log_softmax of the scores along their last axis, at the class that the second input
// picks in each row. It exists so that autograd can give it a rule; no graph holds it.
extern const Op kPickedLossOp;

// Minus the log_softmax of `scores`, given the exp_sum of their rows.
Tensor negative_log_softmax(const Tensor& scores, const Tensors& parts);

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
