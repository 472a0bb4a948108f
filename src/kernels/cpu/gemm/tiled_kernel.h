#pragma once

#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {

// The kernel behind matmul, convolution and pooling. It shares the output's blocks among the
// threads, fills each block's table of row pointers, and hands the block to the GEMM driver.
// Pooling and float depthwise filters have no weights worth keeping in the cache, and go straight
// to their microkernels.
KernelPtr prepare_tiled(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                        Epilogue epilogue);

}  // namespace upslope::cpu
