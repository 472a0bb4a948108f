#include "kernels/cpu/gemm/blocks.h"

#include <unistd.h>

#include <algorithm>

#include "core/threads.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kBlockRows = 192;
// Bounds the table of row pointers for windows with very many taps.
constexpr int64_t kTableEntries = 4096;
constexpr int64_t kParallelMultiplyAdds = 128 * 1024;

// The input that a block's strips all read may take half of the second-level cache.
int64_t input_bytes() {
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return (cache > 0 ? std::max<int64_t>(cache, 256 << 10) : 1 << 20) / 2;
}

}  // namespace

Blocks::Blocks(const TiledProblem& problem, const MicrokernelSet& kernels)
    : problem_(problem),
      tile_rows_(kernels.rows),
      block_columns_(problem.is_product() ? kBlockColumns : problem.columns),
      column_blocks_(ceil_div(problem.columns, block_columns_)),
      row_tiles_(ceil_div(problem.rows, tile_rows_)),
      // Threads that split the rows each read all the weights. Those that split the columns each
      // read all the input, and the next layer then finds its own in another core's cache.
      columns_outermost_(problem.columns * problem.taps * problem.depth >
                         problem.rows * (problem.depth + problem.columns)) {
  const int64_t row_bytes = std::clamp<int64_t>(problem.depth, 1, pass_depth(problem, kernels)) * 4;
  const int64_t rows =
      std::min({kBlockRows, kTableEntries / problem.taps, input_bytes() / row_bytes});
  const int64_t for_cache = ceil_div(row_tiles_, std::max<int64_t>(rows / tile_rows_, 1));
  const int64_t for_threads = ceil_div(4 * int64_t{max_threads()}, problem.groups * column_blocks_);
  row_blocks_ = std::min(row_tiles_, std::max(for_cache, for_threads));
}

int64_t Blocks::table_bytes() const {
  return round_up(max_rows() * problem_.taps * static_cast<int64_t>(sizeof(void*)), kAlignment);
}

int Blocks::thread_limit() const {
  const int64_t work =
      problem_.groups * problem_.rows * problem_.columns * problem_.taps * problem_.depth;
  return work < kParallelMultiplyAdds ? 1 : 0;
}

Block Blocks::at(int64_t task) const {
  const int64_t group = task / (row_blocks_ * column_blocks_);
  const int64_t index = task % (row_blocks_ * column_blocks_);
  const int64_t row_block = columns_outermost_ ? index % row_blocks_ : index / column_blocks_;
  const int64_t column =
      (columns_outermost_ ? index / row_blocks_ : index % column_blocks_) * block_columns_;
  const auto first_row = [&](int64_t block) {
    return even_start(problem_.rows, row_tiles_, even_start(row_tiles_, row_blocks_, block));
  };
  const int64_t row = first_row(row_block);
  return {group,
          row,
          first_row(row_block + 1) - row,
          column,
          std::min(block_columns_, problem_.columns - column),
          row + (problem_.groups_are_stacked ? group * problem_.rows : 0),
          column + (problem_.groups_are_stacked ? 0 : group * problem_.columns)};
}

}  // namespace upslope::cpu
