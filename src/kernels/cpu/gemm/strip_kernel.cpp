#include "kernels/cpu/gemm/strip_kernel.h"

#include <algorithm>

#include "core/threads.h"

namespace upslope::cpu {
namespace {

// Fetching a task's weights takes about as long as this many of its rows.
constexpr double kFixedRows = 6;
// With this many rows for each thread, all threads get the same number of blocks of rows.
constexpr int64_t kAmpleRows = 80;

// A task is some columns of one block of rows. A thread keeps its copy of the last rows, and its
// tasks are consecutive, so few rows are copied twice and no thread waits for another.
class StripKernel final : public Kernel {
 public:
  StripKernel(const TiledProblem& problem, std::shared_ptr<const RowSource> rows, Epilogue epilogue,
              std::unique_ptr<StripMethod> method)
      : problem_(problem),
        rows_(std::move(rows)),
        epilogue_(std::move(epilogue)),
        method_(std::move(method)),
        sizes_(method_->sizes()),
        k_blocks_(problem.taps, problem.k, sizes_.kc),
        column_blocks_(ceil_div(problem.n, sizes_.block_columns)),
        max_rows_(ceil_div(problem.m, ceil_div(problem.m, sizes_.max_rows))),
        table_bytes_(round_up(max_rows_ * problem.taps * int64_t{sizeof(void*)}, kAlignment)),
        buffer_bytes_(round_up(method_->buffer_bytes(max_rows_), kAlignment)),
        copy_bytes_(round_up(method_->copy_bytes(max_rows_), kAlignment)) {}

  size_t scratch_bytes() const override { return max_threads() * slot_bytes(); }

  void run(const Launch& launch) const override {
    const auto slot_at = [&](int slot) { return launch.scratch + slot * slot_bytes(); };
    const int threads = thread_count();
    const ThreadLimit limit(threads);  // another thread may raise the default meanwhile
    for (int slot = 0; slot < threads; ++slot) *slot_at(slot).host<int64_t>() = -1;
    const EpilogueOperands operands = epilogue_.bind(launch);
    const int64_t row_blocks = row_blocks_for(threads);
    parallel_for(problem_.groups * row_blocks * column_blocks_, [&](int64_t task, int slot) {
      const auto [rows_id, column_block] = std::div(task, column_blocks_);
      const auto [group, row_block] = std::div(rows_id, row_blocks);
      const int64_t row = even_start(problem_.m, row_blocks, row_block);
      const int64_t m = even_start(problem_.m, row_blocks, row_block + 1) - row;
      const bool is_new = std::exchange(*slot_at(slot).host<int64_t>(), rows_id) != rows_id;
      run_block(launch, operands, group, row, m, column_block * sizes_.block_columns,
                slot_at(slot) + kAlignment, is_new);
    });
  }

 private:
  // A thread's scratch: which rows it has (-1 for none), their table, the buffer, their copies.
  int64_t slot_bytes() const {
    return kAlignment + table_bytes_ + buffer_bytes_ + k_blocks_.count() * copy_bytes_;
  }

  // Threads that share a block of rows each copy it, so they get their own if there are enough.
  int64_t row_blocks_for(int64_t threads) const {
    const int64_t blocks = ceil_div(problem_.m, max_rows_);
    return problem_.groups == 1 && problem_.m >= threads * kAmpleRows
               ? round_up(blocks, threads)
               : parts_for_threads(problem_.m, blocks, problem_.groups * column_blocks_,
                                   kFixedRows);
  }

  void run_block(const Launch& launch, const EpilogueOperands& operands, int64_t group, int64_t row,
                 int64_t m, int64_t first_column, Address scratch, bool is_new) const {
    const auto** table = scratch.host<const std::byte*>();
    std::byte* const buffer = scratch.host() + table_bytes_;
    if (is_new) rows_->find_rows(launch.inputs[0].host(), nullptr, group, row, m, table);

    const int64_t entries = problem_.taps * problem_.k * round_up(problem_.n, kPanelWidth);
    const PackedWeights weights(
        launch.inputs[1].host() + rows_->weights_of(group) * entries * sizeof(float), problem_.taps,
        problem_.k, sizeof(float));
    const auto strip_at = [&](int64_t k_index, int64_t column) {
      return weights.locate(k_blocks_.at(k_index), column,
                            std::min(sizes_.nr, problem_.n - column));
    };
    const int64_t end = std::min(first_column + sizes_.block_columns, problem_.n);
    const auto writer_from = [&](int64_t column) {
      const int64_t columns = problem_.is_quantized ? kBlockColumns : sizes_.block_columns;
      return BlockWriter(epilogue_, operands,
                         row + (problem_.groups_are_stacked ? group * problem_.m : 0),
                         column + (problem_.groups_are_stacked ? 0 : group * problem_.n),
                         std::min(columns, end - column));
    };
    BlockWriter writer = writer_from(first_column);
    for (int64_t k_index = 0; k_index < k_blocks_.count(); ++k_index) {
      const bool is_last = k_index + 1 == k_blocks_.count();
      const RowBlock rows{.group = group,
                          .m = m,
                          .k_index = k_index,
                          .k_block = k_blocks_.at(k_index),
                          .copy = buffer + buffer_bytes_ + k_index * copy_bytes_,
                          .buffer = buffer,
                          .launch = launch};
      if (is_new) method_->copy_rows(rows, table + rows.k_block.tap * m);
      for (int64_t column = first_column; column < end; column += sizes_.nr) {
        const WeightStrip next = column + sizes_.nr < end ? strip_at(k_index, column + sizes_.nr)
                                 : !is_last               ? strip_at(k_index + 1, first_column)
                                                          : strip_at(0, end < problem_.n ? end : 0);
        method_->multiply(rows, {.column = column,
                                 .weights = strip_at(k_index, column),
                                 .next = next,
                                 .output = writer.tile_output(0, column - first_column,
                                                              std::min(sizes_.nr, end - column),
                                                              k_index == 0, is_last)});
      }
    }
    if (!problem_.is_quantized) return writer.finish(0, m);
    const auto finish_bands = [&](BlockWriter&& own, int64_t column) {
      for (int64_t top = 0; top < m; top += BlockWriter::kBandRows) {
        own.finish(top, std::min(BlockWriter::kBandRows, m - top),
                   buffer + ((column - first_column) * m + top * kBlockColumns) * kWordBytes);
      }
    };
    finish_bands(std::move(writer), first_column);
    for (int64_t column = first_column + kBlockColumns; column < end; column += kBlockColumns)
      finish_bands(writer_from(column), column);
  }

  TiledProblem problem_;
  std::shared_ptr<const RowSource> rows_;
  Epilogue epilogue_;
  std::unique_ptr<StripMethod> method_;
  StripMethod::Sizes sizes_;
  KBlocks k_blocks_;
  int64_t column_blocks_;
  int64_t max_rows_;
  int64_t table_bytes_;
  int64_t buffer_bytes_;
  int64_t copy_bytes_;  // for one K block
};

}  // namespace

KernelPtr prepare_strips(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                         Epilogue epilogue, std::unique_ptr<StripMethod> method) {
  return std::make_unique<StripKernel>(problem, std::move(rows), std::move(epilogue),
                                       std::move(method));
}

}  // namespace upslope::cpu
