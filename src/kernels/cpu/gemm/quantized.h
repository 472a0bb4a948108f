#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The operands are those of QuantizedInput. A matmul has no window. `short_sums` products of
// bytes can be summed in 16 bits: 1; 2, in half a word; or 4, in like halves of two words of a tap.
KernelPtr prepare_quantized_gemm(const ConvProblem& problem, int64_t short_sums,
                                 const Operands& operands);

// From contiguous float32 rows to uint8 about 128, and each row's scale.
KernelPtr prepare_row_quantization(const Operands& operands);

}  // namespace upslope::cpu
