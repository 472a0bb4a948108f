// Thin products: those that would leave most of the GEMM driver's tiles empty, or would not repay
// packing. Such are a dot product, a matrix by a few vectors, and a batch of tiny matrices.
//
// The vectors run along K, N, M or the batch, whichever is estimated to take the least time
// (thin_plan.h). An operand that is contiguous along that axis is read where it lies. Any other is
// copied, a cache-sized block at a time.
#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// [batch..., M, K] by [batch..., K, N], of one type, which may be an integer one. K is not 0. The
// batch axes broadcast. A third input, if there is one, is a bias. Null unless it is estimated to
// take fewer cycles than `rival_cycles`.
KernelPtr prepare_thin_product(const Operands& operands, double rival_cycles);

}  // namespace upslope::cpu
