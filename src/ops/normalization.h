#pragma once

#include "ops/call.h"

namespace upslope {

// With fixed statistics, as at inference. The last four have an entry for each channel (axis 1).
Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon);

// The mean and 1 / sqrt(variance + epsilon); with the axes kept, in x's compute type.
std::pair<Tensor, Tensor> normalizing_moments(const Tensor& x, const Ints& axes, double epsilon);

// The weight and the bias may be undefined, or anything that broadcasts to x.
Tensor layer_norm_over(const Tensor& x, const Ints& axes, const Tensor& weight, const Tensor& bias,
                       double epsilon);

}  // namespace upslope
