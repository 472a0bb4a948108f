#include "kernels/cpu/gemm/tiled_kernel.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/gemm/driver.h"
#include "kernels/cpu/gemm/quantized_loops.h"

namespace upslope::cpu {
namespace {

const MicrokernelSet& microkernels_for(const TiledProblem& problem) {
  return problem.is_quantized
             ? quantized_microkernels(problem.op, problem.dtype, problem.int16_products)
             : microkernels(problem.op, problem.dtype, problem.m, problem.n);
}

// One or two rows of floats go at the speed of memory, where the CPU's own prefetcher does better.
bool prefetches_weights(const TiledProblem& problem) {
  return problem.op == TileOp::gemm && (problem.is_quantized || problem.m > 2);
}

class TiledKernel final : public Kernel {
 public:
  TiledKernel(const TiledProblem& problem, std::shared_ptr<const RowSource> rows, Epilogue epilogue)
      : problem_(problem),
        rows_(std::move(rows)),
        epilogue_(std::move(epilogue)),
        kernels_(microkernels_for(problem)),
        entry_bytes_(problem.is_quantized ? kWordBytes
                                          : static_cast<int64_t>(item_size(problem.dtype))),
        blocks_(problem, kernels_),
        k_blocks_(problem.taps, problem.k, k_block_size(problem, kernels_)) {}

  // The scratch holds one pixel of padding, and then a table of row pointers for each thread.
  size_t scratch_bytes() const override { return table_offset(max_threads()); }

  void run(const Launch& launch) const override {
    const EpilogueOperands operands = epilogue_.bind(launch);
    // A quantized image is padded with its zero point, which is not known before the run.
    std::byte* const padding = problem_.padding_bytes > 0 ? launch.scratch.host() : nullptr;
    std::fill_n(padding, problem_.padding_bytes, std::byte{operands.zero_point});

    const ThreadLimit limit(blocks_.thread_limit());
    const Blocks blocks = blocks_.for_threads();
    parallel_for(blocks.count(), [&](int64_t task, int slot) {
      const Block block = blocks.at(task);
      const auto** table = (launch.scratch + table_offset(slot)).host<const std::byte*>();
      rows_->find_rows(launch.inputs[0].host(), padding, block.group, block.row, block.m, table);
      if (problem_.is_gemm() || problem_.is_quantized) {
        // A thread's tasks are mostly consecutive.
        const bool has_next = prefetches_weights(problem_) && task + 1 < blocks.count();
        multiply(block, has_next ? blocks.at(task + 1) : block, table, launch.inputs[1].host(),
                 operands);
      } else {
        const bool has_weights = problem_.op == TileOp::depthwise;
        run_channelwise(block, table, has_weights ? launch.inputs[1].host() : nullptr, operands);
      }
    });
  }

  const LineWindow* line_window() const override {
    return problem_.lines ? &*problem_.lines : nullptr;
  }

  void run_lines(const Launch& launch, int64_t first, int64_t end, int slot) const override {
    const EpilogueOperands operands = epilogue_.bind(launch);
    const auto** table = (launch.scratch + table_offset(slot)).host<const std::byte*>();
    const ImageLines& output = line_window()->output;
    const int64_t width = problem_.m / (output.images * output.height);
    const int64_t count = (end - first) * width;
    const int64_t blocks = ceil_div(count, blocks_.max_rows());
    for (int64_t index = 0; index < blocks; ++index) {
      const int64_t row = first * width + even_start(count, blocks, index);
      const int64_t m = first * width + even_start(count, blocks, index + 1) - row;
      rows_->find_rows(launch.inputs[0].host(), nullptr, 0, row, m, table);
      for (int64_t column = 0; column < problem_.n; column += blocks_.max_columns()) {
        const Block block{.group = 0,
                          .m = m,
                          .n = std::min(blocks_.max_columns(), problem_.n - column),
                          .row = row,
                          .column = column,
                          .out_row = row,
                          .out_column = column};
        multiply(block, block, table, launch.inputs[1].host(), operands);
      }
    }
  }

 private:
  int64_t table_offset(int slot) const {
    return round_up(problem_.padding_bytes, kAlignment) + slot * blocks_.table_bytes();
  }

  PackedWeights packed_weights(const std::byte* weights, int64_t group) const {
    const int64_t entries = problem_.taps * problem_.k * round_up(problem_.n, kPanelWidth);
    return {weights + rows_->weights_of(group) * entries * entry_bytes_, problem_.taps, problem_.k,
            entry_bytes_};
  }

  void multiply(const Block& block, const Block& next, const std::byte** table,
                const std::byte* weights, const EpilogueOperands& operands) const {
    const bool is_strided = problem_.op == TileOp::strided_gemm;
    GemmBlock gemm{.kernels = kernels_,
                   .k_blocks = k_blocks_,
                   .m = block.m,
                   .n = block.n,
                   .out_row = block.out_row,
                   .out_column = block.out_column,
                   .weight_column = block.column,
                   .rows = table,
                   .input_k_stride = is_strided ? problem_.input_k_stride : entry_bytes_,
                   .input_column_stride = problem_.op == TileOp::depthwise ? 1 : 0};
    if (is_strided) {
      RowMajorWeights source(weights + rows_->weights_of(block.group) * entry_bytes_,
                             problem_.weight_k_stride, problem_.dtype);
      gemm.in_place_item_bytes = entry_bytes_;
      return multiply_block(gemm, source, epilogue_, operands);
    }
    if (prefetches_weights(problem_)) {
      gemm.next_weights =
          packed_weights(weights, next.group).locate(k_blocks_.at(0), next.column, next.n);
    }
    PackedWeights source = packed_weights(weights, block.group);
    // The driver takes at most kBlockColumns of a quantized block.
    const int64_t width = problem_.is_quantized ? kBlockColumns : block.n;
    for (int64_t column = 0; column < block.n; column += width) {
      gemm.n = std::min(width, block.n - column);
      gemm.out_column = block.out_column + column;
      gemm.weight_column = block.column + column;
      multiply_block(gemm, source, epilogue_, operands);
    }
  }

  // There is little arithmetic for each byte, so the tiles follow the order of memory: across all
  // the channels, and then down.
  void run_channelwise(const Block& block, const std::byte** table, const std::byte* weights,
                       const EpilogueOperands& operands) const {
    BlockWriter writer(epilogue_, operands, block.out_row, 0, block.n);
    const PackedWeights filters(weights, problem_.taps, problem_.k, entry_bytes_);
    TileInput input{.table_stride = block.m, .taps = problem_.taps};
    for (int64_t row = 0; row < block.m; row += kernels_.mr) {
      const int64_t rows = std::min(kernels_.mr, block.m - row);
      const TileOutput left = writer.tile_output(row, 0, 0);
      TileOutput output = left;
      input.rows = table + row;
      for (int64_t column = 0; column < block.n; column += kernels_.nr) {
        input.row_offset = column * entry_bytes_;
        output.out = left.out + input.row_offset;
        if (left.base != nullptr) output.base = left.base + input.row_offset;
        if (left.residual != nullptr) output.residual = left.residual + input.row_offset;
        output.columns = std::min(kernels_.nr, block.n - column);
        if (weights != nullptr) input.weights = filters.locate({}, column, output.columns);
        kernels_.for_tile(rows, output.columns)(input, output);
      }
    }
    writer.finish(0, block.m);
  }

  TiledProblem problem_;
  std::shared_ptr<const RowSource> rows_;
  Epilogue epilogue_;
  const MicrokernelSet& kernels_;
  int64_t entry_bytes_;  // of one k, in the input and in the weights
  Blocks blocks_;
  KBlocks k_blocks_;
};

}  // namespace

KernelPtr prepare_tiled(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                        Epilogue epilogue) {
  return std::make_unique<TiledKernel>(problem, std::move(rows), std::move(epilogue));
}

}  // namespace upslope::cpu
