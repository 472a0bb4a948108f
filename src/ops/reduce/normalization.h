#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Inputs: x, a weight and a bias. Attributes: axes, epsilon.
extern const Op kLayerNormOp;
// The same, and it also gives the mean and the variance, which have no gradient.
extern const Op kNormalizeOp;

// With fixed statistics, as at inference. The last four have an entry for each channel (axis 1).
Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon);

// With the batch's own statistics. The weight and the bias may be undefined.
struct BatchStatistics {
  Tensor output;
  Tensor mean;
  Tensor unbiased_variance;
};
BatchStatistics batch_norm_in_training(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                       double epsilon);

// Whether an operand that broadcasts to that rank differs along any of the axes.
bool varies_along(const Tensor& operand, const Ints& axes, int64_t rank);

// The mean and 1 / sqrt(variance + epsilon); with the axes kept, in x's compute type.
std::pair<Tensor, Tensor> normalizing_moments(const Tensor& x, const Ints& axes, double epsilon);

// The weight and the bias may be undefined, or anything that broadcasts to x.
Tensor layer_norm_over(const Tensor& x, const Ints& axes, const Tensor& weight, const Tensor& bias,
                       double epsilon);

// The weight and the bias have an entry for each channel, or are undefined.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double epsilon);

// In x's compute type.
Tensor rms_normalize(const Tensor& x, const Ints& axes, double epsilon);

}  // namespace upslope
