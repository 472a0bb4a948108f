#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Takes [batch, channels, spatial...] with one to three spatial axes, and any strides.
KernelPtr prepare_pool(Pooling kind, const Window& window, const Operands& operands);
// The order in memory of an output that needs no copy.
Ints pool_order(const Layout& input);

}  // namespace upslope::cpu
