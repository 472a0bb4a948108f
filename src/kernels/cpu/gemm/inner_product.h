// Winograd's inner product (1968), which trades multiplications for additions:
//
//   x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// The last two terms are summed once for each row and once for each column. Zen 4 and Zen 5 have
// two pipes for additions beside the two for multiply-adds. Taking two k this way and a third
// plainly fills all four, and so does 1.5 times the work in a cycle.
//
// The rounding error follows the norms of a row and a column, and not their products. So each row
// is scaled by a power of two to the size of the weights, and the plain sum is kept for the rows
// and columns where the error could be much larger than its own.
#pragma once

#include "kernels/cpu/gemm/strip_kernel.h"

namespace upslope::cpu {

// Its time on this float32 GEMM, over that of the driver. Infinite where it does not apply.
double inner_product_share(const TiledProblem& problem);

// The weights must be a constant, since the kernel derives a summary of them.
KernelPtr prepare_inner_product(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                                Epilogue epilogue);

}  // namespace upslope::cpu
