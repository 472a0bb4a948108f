#pragma once

#include "kernels/cpu/gemm/blocks.h"
#include "kernels/kernel.h"

namespace upslope::cpu {

// An integer matmul with a short K, whose result is its int32 sums. Writing those takes longer than
// computing them, so the microkernels store straight to the output, along its rows. The operands
// are those of QuantizedInput, all contiguous, and the weights have no zero points. Null for a
// problem that the GEMM driver does better.
KernelPtr prepare_direct_sums(const TiledProblem& problem);

}  // namespace upslope::cpu
