#include "kernels/cpu/gemm/blocks.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "core/threads.h"
#include "kernels/problems.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kMaxBlockRows = 192;
// Each block copies the weights that it reads in place, so there taller blocks pay.
constexpr int64_t kMaxStridedBlockRows = 576;
// Bounds the table of row pointers for windows with very many taps.
constexpr int64_t kMaxTableEntries = 4096;
constexpr int64_t kMinParallelMultiplyAdds = 128 * 1024;
// A block takes about 50 ns to set up, in which a few rows would do a good part of 64 columns.
constexpr int64_t kMinBlockMultiplyAdds = 32 * 1024;

// Every strip of a block reads the same part of A, which may take half of the L2 cache.
int64_t max_input_bytes() { return l2_cache_bytes() / 2; }

// A long kc spreads the fixed cost of a tile. But a strip of weights and the next one, which is
// being prefetched, must fit in any CPU's L2 cache.
int64_t max_kc(const TiledProblem& problem, const MicrokernelSet& kernels) {
  if (problem.op == TileOp::strided_gemm) return kStridedKc;
  return kernels.nr > 32 ? 576 : 1536;
}

bool is_worth_threads(const TiledProblem& problem) {
  return problem.groups * problem.m * problem.n * problem.taps * problem.k >=
         kMinParallelMultiplyAdds;
}

constexpr int64_t kMaxShortK = 8;
constexpr int64_t kWideBlockColumns = 1024;

// With a short K the time goes on writing the output, which is faster along a few long rows than
// down many short ones.
bool is_write_bound(const TiledProblem& problem) {
  return problem.is_gemm() && !problem.is_quantized && problem.taps * problem.k <= kMaxShortK &&
         problem.n > 2 * kBlockColumns;
}

int64_t max_block_rows(const TiledProblem& problem) {
  if (!is_write_bound(problem))
    return problem.op == TileOp::strided_gemm ? kMaxStridedBlockRows : kMaxBlockRows;
  // An output that outgrows the caches needs the prefetcher, which follows only a few rows.
  return problem.groups * problem.m * problem.n > (2 << 20) ? 12 : 48;
}

int64_t block_columns_for(const TiledProblem& problem, const MicrokernelSet& kernels) {
  if (!problem.is_gemm()) return problem.n;
  if (problem.is_quantized)
    return problem.m * problem.taps * problem.k <= 64 ? 8 * kBlockColumns : kBlockColumns;
  if (!is_worth_threads(problem)) return round_up(problem.n, kBlockColumns);
  const int64_t columns = ceil_div(kMinBlockMultiplyAdds, problem.m * problem.taps * problem.k);
  // A last strip of one or two vectors would be slow, so three take the place of four if they fit.
  const int64_t narrower = kBlockColumns - kPanelWidth;
  if (kernels.nr == kBlockColumns && columns <= narrower && !is_write_bound(problem) &&
      ceil_div(problem.n, narrower) == ceil_div(problem.n, kBlockColumns)) {
    return narrower;
  }
  return round_up(std::max(columns, is_write_bound(problem) ? kWideBlockColumns : 1),
                  kBlockColumns);
}

// About four tasks for each thread, so that work stealing can even out the load. But each block
// copies the weights that it reads in place, so there the same number for each thread is enough.
int64_t row_blocks_for_threads(const TiledProblem& problem, int64_t other_blocks) {
  const int64_t threads = thread_count();
  if (threads == 1) return 1;
  const int64_t plenty = ceil_div(4 * threads, other_blocks);
  if (problem.op != TileOp::strided_gemm) return plenty;
  return std::min(plenty, threads / std::gcd(threads, other_blocks));
}

}  // namespace

int64_t l2_cache_bytes() {
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return cache > 0 ? std::max<int64_t>(cache, 256 << 10) : 1 << 20;
}

int64_t k_block_size(const TiledProblem& problem, const MicrokernelSet& kernels) {
  const int64_t limit = max_kc(problem, kernels);
  if (problem.k <= limit) return limit;
  // Nearly equal blocks, each a whole number of A's cache lines.
  return round_up(ceil_div(problem.k, ceil_div(problem.k, limit)), kPanelWidth);
}

int64_t parts_for_threads(int64_t rows, int64_t fewest, int64_t tasks_per_part, double fixed_rows) {
  const int64_t threads = thread_count();
  const auto time_of = [&](int64_t parts) {
    return static_cast<double>(ceil_div(parts * tasks_per_part, threads)) *
           (static_cast<double>(ceil_div(rows, parts)) + fixed_rows);
  };
  int64_t best = fewest;
  for (int64_t parts = fewest + 1; parts <= std::min(rows, fewest + threads - 1); ++parts) {
    if (time_of(parts) < 0.97 * time_of(best)) best = parts;
  }
  return best;
}

Blocks::Blocks(const TiledProblem& problem, const MicrokernelSet& kernels)
    : problem_(problem),
      block_columns_(block_columns_for(problem, kernels)),
      column_blocks_(ceil_div(problem.n, block_columns_)),
      row_tiles_(ceil_div(problem.m, kernels.mr)),
      // Threads that split the rows each read all the weights. Those that split the columns each
      // read all the input, and the next layer then finds its input in another core's cache.
      columns_outermost_(problem.n * problem.taps * problem.k >
                         problem.m * (problem.k + problem.n)) {
  const int64_t row_bytes = std::clamp<int64_t>(problem.k, 1, max_kc(problem, kernels)) * 4;
  const int64_t rows = std::min(
      {max_block_rows(problem), kMaxTableEntries / problem.taps, max_input_bytes() / row_bytes});
  row_blocks_ = ceil_div(row_tiles_, std::max<int64_t>(rows / kernels.mr, 1));
  max_rows_ = ceil_div(row_tiles_, row_blocks_) * kernels.mr;
  table_bytes_ = round_up(max_rows_ * problem.taps * int64_t{sizeof(void*)}, kAlignment);
}

Blocks Blocks::for_threads() const {
  Blocks cut = *this;
  const int64_t wanted = row_blocks_for_threads(problem_, problem_.groups * column_blocks_);
  cut.row_blocks_ = std::min(row_tiles_, std::max(row_blocks_, wanted));
  return cut;
}

int Blocks::thread_limit() const { return is_worth_threads(problem_) ? 0 : 1; }

Block Blocks::at(int64_t task) const {
  if (count() == 1)
    return {.group = 0,
            .m = problem_.m,
            .n = problem_.n,
            .row = 0,
            .column = 0,
            .out_row = 0,
            .out_column = 0};
  const int64_t group = task / (row_blocks_ * column_blocks_);
  const int64_t index = task % (row_blocks_ * column_blocks_);
  const int64_t row_block = columns_outermost_ ? index % row_blocks_ : index / column_blocks_;
  const int64_t column =
      (columns_outermost_ ? index / row_blocks_ : index % column_blocks_) * block_columns_;
  const auto first_row = [&](int64_t block) {
    return even_start(problem_.m, row_tiles_, even_start(row_tiles_, row_blocks_, block));
  };
  const int64_t row = first_row(row_block);
  return {.group = group,
          .m = first_row(row_block + 1) - row,
          .n = std::min(block_columns_, problem_.n - column),
          .row = row,
          .column = column,
          .out_row = row + (problem_.groups_are_stacked ? group * problem_.m : 0),
          .out_column = column + (problem_.groups_are_stacked ? 0 : group * problem_.n)};
}

}  // namespace upslope::cpu
