#include "kernels/cpu/gemm/tiled_kernel.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/gemm/blocks.h"

namespace upslope::cpu {
namespace {

// A strip of rows that lie apart is copied together, if this many tiles will read it.
constexpr int64_t kTilesWorthCopying = 8;

class TiledKernel final : public Kernel {
 public:
  TiledKernel(const TiledProblem& problem, std::unique_ptr<RowSource> rows, Epilogue epilogue)
      : problem_(problem),
        source_(std::move(rows)),
        epilogue_(std::move(epilogue)),
        kernels_(microkernels(problem.op, problem.dtype, problem.rows)),
        item_(static_cast<int64_t>(item_size(problem.dtype))),
        panel_bytes_(problem.taps * problem.depth * kPanelWidth * item_),
        blocks_(problem, kernels_) {
    choose_passes();
  }

  size_t scratch_bytes() const override { return max_threads() * blocks_.table_bytes(); }

  void run(const Launch& launch) const override {
    const int64_t tasks = blocks_.count();
    const ThreadLimit limit(blocks_.thread_limit());
    parallel_for(tasks, [&](int64_t task, int slot) {
      const Block block = blocks_.at(task);
      const auto** table = (launch.scratch + slot * blocks_.table_bytes()).host<const std::byte*>();
      source_->find_rows(launch.inputs[0].host(), block.group, block.row, block.rows, table);
      if (problem_.is_product()) {
        multiply(launch, block, blocks_.at(std::min(task + 1, tasks - 1)), table);
      } else {
        slide(launch, block, table);
      }
      epilogue_.finish(launch, block.out_row, block.out_column, block.rows, block.columns);
    });
  }

 private:
  // A run of whole taps, or part of one tap's depth.
  struct Pass {
    int64_t tap;
    int64_t taps;
    int64_t start;
    int64_t depth;
  };

  bool is_strided() const { return problem_.op == TileOp::strided_gemm; }

  // The order of the sums follows from this alone, and so never from the threads.
  void choose_passes() {
    const auto [taps, depth] = std::pair(problem_.taps, problem_.depth);
    const int64_t most = pass_depth(problem_, kernels_);
    if (depth > most) {
      const int64_t step = round_up(ceil_div(depth, ceil_div(depth, most)), kPanelWidth);
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t start = 0; start < depth; start += step) {
          passes_.push_back({tap, 1, start, std::min(step, depth - start)});
        }
      }
      return;
    }
    const int64_t count = ceil_div(taps, most / std::max<int64_t>(depth, 1));
    for (int64_t pass = 0; pass < count; ++pass) {
      const int64_t tap = even_start(taps, count, pass);
      passes_.push_back({tap, even_start(taps, count, pass + 1) - tap, 0, depth});
    }
  }

  const std::byte* weights_at(const Launch& launch, int64_t group, int64_t column,
                              const Pass& pass) const {
    if (is_strided()) {
      return launch.inputs[1].host() + (source_->weights_of(group) + column) * item_ +
             pass.start * problem_.weight_step;
    }
    const int64_t panel =
        source_->weights_of(group) * ceil_div(problem_.columns, kPanelWidth) + column / kPanelWidth;
    const int64_t k = pass.tap * problem_.depth + pass.start;
    return launch.inputs[1].host() + panel * panel_bytes_ +
           (k * kPanelWidth + column % kPanelWidth) * item_;
  }

  // The panels that the next strip will want from memory.
  struct Upcoming {
    const std::byte* weights;
    int64_t panels;
  };

  Upcoming strip_at(const Launch& launch, const Block& block, int64_t left,
                    const Pass& pass) const {
    return {weights_at(launch, block.group, block.column + left, pass),
            ceil_div(std::min(kernels_.columns, block.columns - left), kPanelWidth)};
  }

  // Weights stay in the cache while the block's rows stream past them.
  void multiply(const Launch& launch, const Block& block, const Block& next_block,
                const std::byte** table) const {
    const TileColumn column(kernels_, block.rows);
    for (size_t index = 0; index < passes_.size(); ++index) {
      const Pass& pass = passes_[index];
      const bool is_last = index + 1 == passes_.size();
      for (int64_t left = 0; left < block.columns; left += kernels_.columns) {
        const std::byte* weights = weights_at(launch, block.group, block.column + left, pass);
        Upcoming upcoming = left + kernels_.columns < block.columns
                                ? strip_at(launch, block, left + kernels_.columns, pass)
                                : strip_at(launch, is_last ? next_block : block, 0,
                                           passes_[is_last ? 0 : index + 1]);
        // A row or two go at the speed of memory, where the CPU's own prefetcher does better.
        if (problem_.rows <= 2 || upcoming.weights == weights) upcoming.panels = 0;
        TileOutput output = epilogue_.tile_output(launch, block.out_row, block.out_column + left,
                                                  index == 0, is_last);
        output.columns = std::min(kernels_.columns, block.columns - left);
        multiply_strip({.rows = table + pass.tap * block.rows,
                        .table_stride = block.rows,
                        .taps = pass.taps,
                        .row_offset = pass.start * (is_strided() ? problem_.input_step : item_),
                        .depth = pass.depth,
                        .weights = weights,
                        .panel_stride = panel_bytes_,
                        .weight_step = problem_.weight_step,
                        .input_step = problem_.input_step},
                       output, column, upcoming);
      }
    }
  }

  // One column of tiles. Each part of them fetches one upcoming panel, as slowly as it can.
  void multiply_strip(TileInput input, TileOutput output, const TileColumn& column,
                      Upcoming upcoming) const {
    const int64_t tiles = column.tiles();
    const int64_t part_tiles =
        std::max<int64_t>(tiles / ceil_div(kernels_.columns, kPanelWidth), 1);
    alignas(kAlignment) float strip[kStridedPassDepth * kBlockColumns];
    if (is_strided() && tiles >= kTilesWorthCopying) {
      tile_copy(DType::float32, DType::float32)(
          {const_cast<std::byte*>(input.weights), problem_.weight_step / item_, 1},
          {reinterpret_cast<std::byte*>(strip), output.columns, 1}, input.depth, output.columns);
      input.weights = reinterpret_cast<std::byte*>(strip);
      input.weight_step = output.columns * item_;
    }
    for (int64_t tile = 0; tile < tiles; --upcoming.panels, upcoming.weights += panel_bytes_) {
      const bool fetches = upcoming.panels > 0;
      input.prefetch_step = fetches ? ceil_div(kPanelWidth * item_, part_tiles) : 0;
      input.prefetch = fetches ? upcoming.weights : input.weights;
      const int64_t end = fetches && tile + 2 * part_tiles <= tiles ? tile + part_tiles : tiles;
      column.run(std::exchange(tile, end), end, input, output);
    }
  }

  // There is little arithmetic for each byte, so memory is walked in order.
  void slide(const Launch& launch, const Block& block, const std::byte** table) const {
    TileInput first{.rows = table,
                    .table_stride = block.rows,
                    .taps = problem_.taps,
                    .panel_stride = panel_bytes_,
                    .weight_step = kPanelWidth * item_};
    TileOutput top = epilogue_.tile_output(launch, block.out_row, 0, true, true);
    for (int64_t row = 0; row < block.rows; row += kernels_.rows) {
      const int64_t rows = std::min(kernels_.rows, block.rows - row);
      TileInput input = first;
      TileOutput output = top;
      for (int64_t column = 0; column < block.columns; column += kernels_.columns) {
        input.row_offset = column * item_;
        if (problem_.op == TileOp::depthwise) {
          input.weights = launch.inputs[1].host() + column / kPanelWidth * panel_bytes_ +
                          column % kPanelWidth * item_;
        }
        output.out = top.out + input.row_offset;
        if (top.base != nullptr) output.base = top.base + input.row_offset;
        if (top.residual != nullptr) output.residual = top.residual + input.row_offset;
        output.columns = std::min(kernels_.columns, block.columns - column);
        kernels_.for_tile(rows, output.columns)(input, output);
      }
      first.rows += rows;
      top.move_down(rows);
    }
  }

  TiledProblem problem_;
  std::unique_ptr<RowSource> source_;
  Epilogue epilogue_;
  const MicrokernelSet& kernels_;
  int64_t item_;
  int64_t panel_bytes_;
  std::vector<Pass> passes_;
  Blocks blocks_;
};

}  // namespace

KernelPtr prepare_tiled(const TiledProblem& problem, std::unique_ptr<RowSource> rows,
                        Epilogue epilogue) {
  return std::make_unique<TiledKernel>(problem, std::move(rows), std::move(epilogue));
}

}  // namespace upslope::cpu
