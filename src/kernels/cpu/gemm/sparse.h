// A GEMM of float32, or of uint8 by int8, that skips the zeros of its input, such as a ReLU leaves.
//
// It lists each row's non-zeros, and multiplies one row at a time by a strip of eight vectors. So
// every multiply-add loads its own weights, and K is cut into chunks whose weights fit the L1
// cache. The products are added in the driver's order, and so the results are the driver's too. If
// the dense kernel has another method, a row's last bits depend on how sparse the whole input is.
#pragma once

#include "kernels/cpu/gemm/strip_kernel.h"

namespace upslope::cpu {

// Returns a kernel that samples its input on each run, and then either skips the zeros or runs
// `dense`; or `dense` itself, if no input would repay that. `share` is the time of `dense`, over
// that of the driver.
KernelPtr skipping_zeros(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                         const Epilogue& epilogue, KernelPtr dense, double share);

}  // namespace upslope::cpu
