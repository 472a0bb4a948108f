// Both are for float32, and want the output in the order that their operators ask for.
#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// From a convolution's input and the gradient of its result, to the gradient of its weights. In
// memory that is [window..., input channel, output channel].
KernelPtr prepare_filter_gradient(const ConvProblem& problem, const Operands& operands);

// From a pooling's input, its result and the gradient of that, to the gradient of the input, which
// is channels-last. A maximum's goes to the first element that has it.
KernelPtr prepare_pool_gradient(Pooling kind, const Window& window, const Operands& operands);

}  // namespace upslope::cpu
