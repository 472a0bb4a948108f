// The activations that upslope/ops.h does not offer.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// The Mish activation: `x * tanh(softplus(x))` for each element x.
Tensor mish(const Tensor& x);
/// The logarithm of `sigmoid`, accurate even for elements far below 0.
Tensor logsigmoid(const Tensor& x);
/// Each element limited to the range from `min_val` to `max_val`.
///
/// Unlike that of `clamp`, the gradient at a bound is 0.
Tensor hardtanh(const Tensor& x, const Tensor& low, const Tensor& high);
/// Each element limited to the range from 0 to 6. The gradient at both bounds is 0.
Tensor relu6(const Tensor& x);
/// The gated linear unit: the first half of the input along an axis, times the `sigmoid` of the
/// second half. The size of that axis must be even.
Tensor glu(const Tensor& x, int64_t axis);
/// A `leaky_relu` with learned slopes: each positive element as it is, and each other one times its
/// slope.
///
/// `weight` holds one slope, or one for each channel, which is axis 1.
Tensor prelu(const Tensor& x, const Tensor& weight);
// The same for slopes that broadcast to x, as ONNX has them.
Tensor broadcast_prelu(const Tensor& x, const Tensor& slopes);

}  // namespace upslope
