#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// Normalizes along the last axis. The inputs are x, a weight and a bias. Returns null unless all
// are contiguous float32, and the weight and the bias have one number for each column.
KernelPtr prepare_layer_norm(const Operands& operands, double epsilon);

}  // namespace upslope::cpu
