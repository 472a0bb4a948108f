#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {

// For each group, an output of rows x columns. The first input is read through a RowSource; the
// second, for the operations that have weights, is packed as [group, panel, tap, depth, 16].
struct TiledProblem {
  TileOp op = TileOp::gemm;
  DType dtype = DType::float32;
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t taps = 1;
  int64_t depth = 1;
  // Groups lie one below another in the output (a batch of matrices), or else side by side.
  bool groups_are_stacked = false;
  // For strided_gemm, in bytes: from one product's operands to the next's.
  int64_t input_step = 0;
  int64_t weight_step = 0;

  bool is_product() const { return op == TileOp::gemm || op == TileOp::strided_gemm; }
};

// Cuts the output into blocks that suit the caches and threads, and those into register tiles.
KernelPtr prepare_tiled(const TiledProblem& problem, std::unique_ptr<RowSource> rows,
                        Epilogue epilogue);

}  // namespace upslope::cpu
