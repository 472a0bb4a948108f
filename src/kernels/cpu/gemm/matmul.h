#pragma once

#include "kernels/kernel.h"
#include "kernels/program.h"

namespace upslope::cpu {

// [batch..., M, K] by [batch..., K, N], of one type; the batch axes broadcast. A third input, if
// there is one, is a bias. Null for integers with a K of 0.
KernelPtr prepare_matmul(const Operands& operands);

// [rows..., K] by weights packed as [panels, K, 16], with a bias and the epilogue's inputs.
KernelPtr prepare_packed_matmul(const Operands& operands, ProgramPtr epilogue);

}  // namespace upslope::cpu
