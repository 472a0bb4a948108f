#pragma once

#include "ops/call.h"

namespace upslope {

// With fixed statistics, as at inference. The last four have an entry for each channel (axis 1).
Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon);

}  // namespace upslope
