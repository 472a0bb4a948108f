// Random numbers that are drawn by rejection, in float64 on the CPU. They cannot be exported.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

/// Draws a Poisson count for each element, which is its mean. The result has the input's type.
Tensor poisson(const Tensor& rate);

/// Draws the number of successes in `count` trials, each with the probability `prob`.
///
/// The two broadcast together, and the result has their floating type.
Tensor binomial(const Tensor& count, const Tensor& probability);

// The logarithm of a gamma number with the rate 1 for each shape, as float64. Its gradient is that
// of a draw whose quantile stays fixed.
Tensor log_gamma_draws(const Tensor& shape);
// That gradient, from the float64 shapes and the draws.
Tensor log_gamma_draw_slope(const Tensor& shape, const Tensor& draws);

// The operators behind those two. The first takes a key for each draw, and the shapes.
extern const Op kLogGammaDrawOp;
extern const Op kGammaSlopeOp;

}  // namespace upslope
