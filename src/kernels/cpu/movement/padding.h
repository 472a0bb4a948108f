#pragma once

#include "kernels/kernel.h"
#include "kernels/pad_mode.h"

namespace upslope::cpu {

// Pads with copies of the input's elements, `before` of them ahead of each axis. The input is not
// empty, and may have any strides.
KernelPtr prepare_edge_padding(const Operands& operands, const Ints& before, PadMode mode);

// Zeroes what lies below a diagonal of each matrix, or above it. The inputs are the contiguous
// matrices and that diagonal, an int64.
KernelPtr prepare_triangle(const Operands& operands, bool keeps_upper);

}  // namespace upslope::cpu
