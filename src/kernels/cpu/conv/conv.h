#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Both take [batch, channels, spatial...] with one to three spatial axes. Any strides will do, and
// channels-last ones need no copy.
KernelPtr prepare_conv(const ConvProblem& problem, const Operands& operands);
KernelPtr prepare_pool(Pooling kind, const Window& window, const Operands& operands);

}  // namespace upslope::cpu
