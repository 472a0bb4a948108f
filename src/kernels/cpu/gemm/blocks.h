// Cache blocking: how a GEMM's output is cut into tasks, and how long its K blocks are. driver.h
// explains the terms.
#pragma once

#include <optional>

#include "core/device.h"
#include "core/shape.h"
#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/kernel.h"

namespace upslope::cpu {

// The width of a GEMM's blocks; a float GEMM with little work in that many columns takes a multiple
// of it. It is itself a multiple of every microkernel's nr.
inline constexpr int64_t kBlockColumns = 64;
// The largest kc of TileOp::strided_gemm. It is small because its operands' rows often lie a power
// of two apart, and then map to few of the cache's sets.
inline constexpr int64_t kStridedKc = 128;

// `groups` independent problems, each with an output of m x n: the matrices of a batch, or the
// groups of a convolution. The first input is read through a RowSource. The second is the weights,
// if any: row-major for strided_gemm, and otherwise packed as [group, panel, tap, k, kPanelWidth].
struct TiledProblem {
  TileOp op = TileOp::gemm;
  DType dtype = DType::float32;  // of the input, as the microkernels read it
  int64_t groups = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t taps = 1;
  int64_t k = 1;  // for each tap
  // Groups lie one below another in the output (a batch of matrices), or else side by side.
  bool groups_are_stacked = false;

  // For strided_gemm: the bytes from one k to the next.
  int64_t input_k_stride = 0;
  int64_t weight_k_stride = 0;

  // The operands are those of QuantizedInput, and k counts words; see quantized.h.
  bool is_quantized = false;
  int64_t int16_products = 1;  // how many products may be accumulated in int16
  int64_t padding_bytes = 0;   // size of one pixel of zero points; 0 if no window needs padding

  std::optional<LineWindow> lines;  // for a convolution of one group that a chain may run

  bool is_gemm() const { return op == TileOp::gemm || op == TileOp::strided_gemm; }
};

int64_t l2_cache_bytes();

// The kc to use. It depends on the shape and the instruction set, and never on the threads.
int64_t k_block_size(const TiledProblem& problem, const MicrokernelSet& kernels);

struct Block {
  int64_t group;
  int64_t m;
  int64_t n;
  int64_t row;  // where it starts within its group
  int64_t column;
  int64_t out_row;  // and within the whole output
  int64_t out_column;
};

// Cuts the output into the tasks of a parallel loop, each of which suits the caches. Only a GEMM's
// columns are cut: the other operations take all their channels at once.
class Blocks {
 public:
  Blocks(const TiledProblem& problem, const MicrokernelSet& kernels);

  // The same, with its rows cut further if the threads need more tasks.
  Blocks for_threads() const;

  int64_t count() const { return problem_.groups * row_blocks_ * column_blocks_; }
  Block at(int64_t task) const;
  int64_t max_rows() const { return max_rows_; }
  int64_t max_columns() const { return block_columns_; }
  // The size of one block's table of row pointers.
  int64_t table_bytes() const { return table_bytes_; }
  // For a ThreadLimit: 1 if the work is not worth waking another thread for, or else 0 (no limit).
  int thread_limit() const;

 private:
  TiledProblem problem_;
  int64_t block_columns_;
  int64_t column_blocks_;
  int64_t row_tiles_;  // blocks are cut between tiles, so that few tiles are short
  int64_t row_blocks_;
  int64_t max_rows_;
  int64_t table_bytes_;
  bool columns_outermost_;  // consecutive tasks go down a column of blocks, and so share weights
};

// Into how many parts, at least `fewest`, to cut `rows`, so that the threads finish soonest. Each
// part makes `tasks_per_part` tasks, and a task has a fixed cost of that many rows.
int64_t parts_for_threads(int64_t rows, int64_t fewest, int64_t tasks_per_part, double fixed_rows);

// Splits `total` into `parts` that differ by at most one, and gives the start of that part.
inline int64_t even_start(int64_t total, int64_t parts, int64_t part) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(total, part, &product)) return product / parts;
  return static_cast<int64_t>(static_cast<__int128_t>(total) * part / parts);
}

}  // namespace upslope::cpu
