// Float32 gradients of convolution and pooling. Each writes its output in one fixed memory order,
// which its operator must ask for.
#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// From a convolution's input and the gradient of its result, to the gradient of its weights. In
// memory that is [window..., input channel, output channel].
KernelPtr prepare_filter_gradient(const ConvProblem& problem, const Operands& operands);

// From a pooling's input, its result and the gradient of that, to the gradient of the input, which
// is channels-last. Max pooling sends it to the first maximal element of each window.
KernelPtr prepare_pool_gradient(Pooling kind, const Window& window, const Operands& operands);

}  // namespace upslope::cpu
