// A matmul whose weights stay block-quantized in memory. It runs on the GEMM driver, in one of
// three ways:
//
// - The input is rounded to int8, with a scale for each group of 32 (or 16) elements. For each
//   group, a microkernel sums codes times elements in integers, and adds
//   (sum - zero point * sum of the elements) * both scales to its float32 accumulators.
// - One or two rows of float32 take the same steps, with the codes converted in registers.
// - More rows of float32 go through the float microkernels, on a strip of weights at a time that is
//   dequantized into a buffer.
#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The inputs are those of BlockInput, and then the epilogue's.
KernelPtr prepare_block_matmul(const BlockMatmulProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
