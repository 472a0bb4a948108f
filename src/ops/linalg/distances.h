#pragma once

#include <string>

#include "ops/dispatch/call.h"

namespace upslope {

/// The `p`-norm of the difference between each row of `x1` and each row of `x2`: `[..., m, d]` and
/// `[..., n, d]` give `[..., m, n]`. The gradient of a distance of 0 is 0.
///
/// For `p=2` and more than 25 rows it uses a matrix product, which is faster but cannot resolve
/// points that nearly coincide. `compute_mode` may be 'use_mm_for_euclid_dist' to do so always, or
/// 'donot_use_mm_for_euclid_dist' for never.
Tensor cdist(const Tensor& a, const Tensor& b, double p, const std::string& mode);

// Takes two tensors that broadcast together and a number p, and sums abs(a - b)^p along the last
// axis. Neither it nor its gradient stores the differences. It never becomes a graph's node.
extern const Op kPowerSumOp;
// Its gradient by a, summed along `axis`, along which a was broadcast.
Tensor power_sum_gradient(const Tensor& a, const Tensor& b, double p, const Tensor& gradient,
                          int64_t axis);

}  // namespace upslope
