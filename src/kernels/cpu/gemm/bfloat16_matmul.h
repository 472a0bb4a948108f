// A plain matmul of bfloat16 on the CPU's own dot products, which are twice as fast as float32's.
// K counts words, as in a quantized GEMM (quantized.h). But nothing needs scaling, so a tile takes
// all of K at once, and its sums go from the registers straight to the output.
#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

bool has_bfloat16_products();

// Only if has_bfloat16_products(). The operands are those of prepare_matmul, and K is not 0.
KernelPtr prepare_bfloat16_matmul(const Operands& operands);

}  // namespace upslope::cpu
