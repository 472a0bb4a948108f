#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The operands are those of NarrowInput. A matmul has no window.
KernelPtr prepare_narrow_product(const ConvProblem& problem, const Operands& operands);

// From contiguous float32 rows to uint8 about 128, and each row's scale.
KernelPtr prepare_row_quantization(const Operands& operands);

}  // namespace upslope::cpu
