#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// The determinants of contiguous float32 or float64 matrices.
KernelPtr prepare_det(const Operands& operands);

}  // namespace upslope::cpu
