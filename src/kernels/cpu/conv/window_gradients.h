// The gradients of convolution and pooling.
#pragma once

#include "kernels/cpu/conv/runs.h"

namespace upslope::cpu {

// From a convolution's input and the gradient of its result, to the gradient of its weights. Null
// if it has no loops for them.
KernelPtr prepare_filter_gradient(const ConvProblem& problem, const Operands& operands);
// The order in memory that most of its methods write: [window..., input channel, output channel].
Ints filter_gradient_order(int64_t rank);

// The next two find the first maximum in each window over a floating input 0, or the first NaN.
// Their outputs need no copy if they are in this order.
Ints maxima_order(const Layout& input);
// From a max pooling's input, and as input 2 the gradient of its result, to the input's gradient.
KernelPtr prepare_max_gradient(AxisFilters windows, const Operands& operands);
// Gives each maximum's place in its flattened image, as int64.
KernelPtr prepare_max_places(AxisFilters windows, const Operands& operands);

}  // namespace upslope::cpu
