#pragma once

#include "kernels/cpu/gemm/tiled_kernel.h"

namespace upslope::cpu {

inline constexpr int64_t kBlockColumns = 64;
// Rows that lie a power of two apart share few of the cache's sets.
inline constexpr int64_t kStridedPassDepth = 128;

// A pass multiplies by at most this many rows of weights. Each tile costs a fixed time besides, but
// a strip of weights and the next, which is being prefetched, must fit in any second-level cache.
inline int64_t pass_depth(const TiledProblem& problem, const MicrokernelSet& kernels) {
  if (problem.op == TileOp::strided_gemm) return kStridedPassDepth;
  return kernels.columns > 32 ? 576 : 1536;
}

struct Block {
  int64_t group;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
  int64_t out_row;
  int64_t out_column;
};

// Cuts a product's output into the tasks of a parallel loop, each of which suits the caches.
class Blocks {
 public:
  Blocks(const TiledProblem& problem, const MicrokernelSet& kernels);

  int64_t count() const { return problem_.groups * row_blocks_ * column_blocks_; }
  Block at(int64_t task) const;
  int64_t max_rows() const { return ceil_div(row_tiles_, row_blocks_) * tile_rows_; }
  // For one block's row pointers.
  int64_t table_bytes() const;
  // For a ThreadLimit: 1 if the work is not worth waking another thread for.
  int thread_limit() const;

 private:
  TiledProblem problem_;
  int64_t tile_rows_;
  int64_t block_columns_;
  int64_t column_blocks_;
  int64_t row_tiles_;
  int64_t row_blocks_;
  bool columns_outermost_;
};

// Splits `total` into `parts` that differ by at most one, and gives the start of that part.
inline int64_t even_start(int64_t total, int64_t parts, int64_t part) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(total, part, &product)) return product / parts;
  return static_cast<int64_t>(static_cast<__int128_t>(total) * part / parts);
}

}  // namespace upslope::cpu
