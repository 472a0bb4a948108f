// A plain matmul of bfloat16 on the CPU's own dot products, which are twice as fast as float32's.
// It runs as a quantized GEMM (quantized.h) whose scales are all 1.
#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

bool has_bfloat16_products();

// The operands are those of prepare_matmul, and K is not 0.
KernelPtr prepare_bfloat16_matmul(const Operands& operands);

}  // namespace upslope::cpu
