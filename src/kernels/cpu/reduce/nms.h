#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// See non_max_suppression. The operands are contiguous.
KernelPtr prepare_nms(const Operands& operands);

}  // namespace upslope::cpu
