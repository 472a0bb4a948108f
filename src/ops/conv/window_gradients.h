// The gradients of convolution and pooling. `attrs` are those of the forward call.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

Tensor conv_input_gradient(const Tensor& gradient, const Tensor& weights, const Shape& input,
                           const Attrs& attrs);
Tensor conv_filter_gradient(const Tensor& gradient, const Tensor& x, const Shape& weights,
                            const Attrs& attrs);
// For a sum, only the shape of x matters.
Tensor pool_gradient(const Tensor& gradient, const Tensor& x, const Tensor& pooled,
                     const Attrs& attrs);

}  // namespace upslope
