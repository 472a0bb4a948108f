// The losses that compare each element of the input with the same element of the target.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

/// The squared error: `(input - target) ** 2`.
///
/// `target` has the input's shape, or is one number. `reduction` is "mean", "sum", or "none" for
/// the loss of each element.
Tensor mse_loss(const Tensor& x, const Tensor& target, const std::string& reduction);
/// The absolute error: `abs(input - target)`.
///
/// `target` has the input's shape, or is one number. `reduction` is "mean", "sum", or "none" for
/// the loss of each element.
Tensor l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction);
/// The Huber loss: `e * e / 2` for an error e of at most `delta`, and `delta * (e - delta / 2)` for
/// a larger one. `delta` must be positive.
///
/// `target` has the input's shape, or is one number. `reduction` is "mean", "sum", or "none" for
/// the loss of each element.
Tensor huber_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                  double delta);
/// An absolute error that is smooth near 0: `e * e / (2 * beta)` for an error e of at most `beta`,
/// and `e - beta / 2` for a larger one. With a `beta` of 0 it is `l1_loss`.
///
/// `target` has the input's shape, or is one number. `reduction` is "mean", "sum", or "none" for
/// the loss of each element.
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                      double beta);

/// The cross-entropy of probabilities: `-target * log(input) - (1 - target) * log(1 - input)`.
///
/// Both must be from 0 to 1. Each logarithm is at least -100, so the loss is finite. `weight`
/// broadcasts to the losses and multiplies them.
///
/// `target` has the input's shape, or is one number. `reduction` is "mean", "sum", or "none" for
/// the loss of each element.
Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight,
                            const std::string& reduction);
/// The `binary_cross_entropy` of `sigmoid(input)`, accurate even for very large logits.
///
/// `weight` broadcasts to the losses and multiplies them. `pos_weight` does so too, but multiplies
/// only the term for a target of 1.
///
/// `target` has the input's shape, or is one number. `reduction` is "mean", "sum", or "none" for
/// the loss of each element.
Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const Tensor& weight,
                                        const std::string& reduction, const Tensor& pos_weight);
/// The Kullback-Leibler divergence: `target * (log(target) - input)`, for an input of
/// log-probabilities.
///
/// `target` holds probabilities, or with `log_target` their logarithms, in the input's shape. A
/// probability of 0 gives 0. `reduction` is "mean", "sum", "none", or "batchmean", which divides
/// the sum by the size of axis 0 and so gives the divergence per sample.
Tensor kl_div(const Tensor& x, const Tensor& target, const std::string& reduction, bool log_target);

// The binary cross-entropy of each element. It exists so that autograd can give it a rule, since
// PyTorch bounds the value and the gradient in different places; no graph holds it.
extern const Op kBinaryCrossEntropyOp;
// The same for the terms of huber_loss. Its inputs are x, the target and delta.
extern const Op kHuberLossOp;
// log(p) and log(1 - p), each at least -100.
std::pair<Tensor, Tensor> bounded_logs(const Tensor& p);

}  // namespace upslope
