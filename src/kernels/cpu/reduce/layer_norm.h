#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// Along the last axis, of x, a weight and a bias. Null unless all are contiguous float32, and the
// last two have one number for each column.
KernelPtr prepare_layer_norm(const Operands& operands, double epsilon);

}  // namespace upslope::cpu
