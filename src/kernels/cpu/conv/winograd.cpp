#include "kernels/cpu/conv/winograd.h"

#include <algorithm>
#include <atomic>

#include "core/threads.h"
#include "kernels/cpu/conv/winograd_loops.h"
#include "kernels/cpu/gemm/blocks.h"

namespace upslope::cpu {
namespace {

// More tiles in a block spread the cost of transforming the filters, but outgrow the cache.
constexpr int64_t kMaxTiles = 50;

// A task is some columns of one block of tiles. A thread keeps the block that it last transformed,
// and its tasks are neighbours, so few blocks are transformed twice and no thread waits.
class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Window& window, const Layout& input, const Layout& output, Epilogue epilogue,
                 KernelPtr direct)
      : loops_(winograd_loops()),
        epilogue_(std::move(epilogue)),
        direct_(std::move(direct)),
        channels_(input.sizes[1]),
        columns_(output.sizes[1]),
        height_(output.sizes[2]),
        width_(output.sizes[3]),
        down_(ceil_div(height_, kTileSide)),
        across_(ceil_div(width_, kTileSide)),
        tiles_(output.sizes[0] * down_ * across_),
        blocks_(ceil_div(tiles_, kMaxTiles)),
        strips_(ceil_div(columns_, loops_.columns)),
        patches_(input, {output.sizes[0], columns_, down_, across_},
                 {{kPatchSide, kPatchSide}, {kTileSide, kTileSide}, {1, 1}, window.pads_before}, 1,
                 0) {}

  size_t scratch_bytes() const override {
    return std::max<size_t>(max_threads() * slot_bytes(), direct_->scratch_bytes());
  }

  void run(const Launch& launch) const override {
    const auto slot_at = [&](int slot) { return launch.scratch + slot * slot_bytes(); };
    for (int slot = 0; slot < max_threads(); ++slot) *slot_at(slot).host<int64_t>() = -1;
    std::atomic<bool> is_finite = true;
    parallel_for(blocks_ * strips_, [&](int64_t task, int slot) {
      const int64_t first = even_start(tiles_, blocks_, task / strips_);
      const int64_t tiles = even_start(tiles_, blocks_, task / strips_ + 1) - first;
      float* const sums = (slot_at(slot) + kAlignment).host<float>();
      const TileBlock block{tiles, channels_, sums + sum_count(), sums};
      if (std::exchange(*slot_at(slot).host<int64_t>(), first) != first) {
        for (int64_t tile = 0; tile < tiles; ++tile) {
          const std::byte* patch[kPoints];
          patches_.find_taps(launch.inputs[0].host(), first + tile, patch);
          loops_.read_tile(block, tile, patch);
        }
      }
      const int64_t column = task % strips_ * loops_.columns;
      loops_.multiply(block, filters_at(launch, column),
                      filters_at(launch, (task + 1) % strips_ * loops_.columns),
                      std::min(loops_.columns, columns_ - column));
      if (!write(launch, block, first, column)) is_finite.store(false, std::memory_order_relaxed);
    });
    if (!is_finite) direct_->run(launch);
  }

 private:
  int64_t sum_count() const {
    return round_up(kPoints * point_stride(ceil_div(tiles_, blocks_), loops_.columns), kPanelWidth);
  }
  // The first tile of the block that it holds, the sums, and the inputs.
  int64_t slot_bytes() const {
    const int64_t inputs =
        ceil_div(channels_, kChunk) * kPoints * point_stride(ceil_div(tiles_, blocks_), kChunk);
    return kAlignment + (sum_count() + inputs) * int64_t{sizeof(float)};
  }

  const float* filters_at(const Launch& launch, int64_t column) const {
    return launch.inputs[1].host<float>() + column / kPanelWidth * 9 * channels_ * kPanelWidth +
           column % kPanelWidth;
  }

  bool write(const Launch& launch, const TileBlock& block, int64_t first, int64_t column) const {
    const int64_t columns = std::min(loops_.columns, columns_ - column);
    bool is_finite = true;
    for (int64_t tile = 0; tile < block.tiles;) {
      const auto [line, first_across] = std::div(first + tile, across_);
      const int64_t top = line % down_ * kTileSide;
      const int64_t left = first_across * kTileSide;
      const int64_t height = std::min(kTileSide, height_ - top);
      const int64_t width = std::min((block.tiles - tile) * kTileSide, width_ - left);
      const int64_t pixel = (line / down_ * height_ + top) * width_ + left;
      TileOutput output = epilogue_.tile_output(launch, pixel, column, true, true);
      output.columns = columns;
      for (int64_t x = 0; x < width; x += kTileSide, ++tile) {
        is_finite &=
            loops_.write_tile(block, tile, output, width_, height, std::min(kTileSide, width - x));
        output.out += kTileSide * output.out_stride;
        output.residual += kTileSide * output.residual_stride;
      }
      const int64_t runs = width == width_ ? 1 : height;
      for (int64_t y = 0; y < runs; ++y) {
        epilogue_.finish(launch, pixel + y * width_, column, width * height / runs, columns);
      }
    }
    return is_finite;
  }

  const WinogradLoops& loops_;
  Epilogue epilogue_;
  KernelPtr direct_;
  int64_t channels_;
  int64_t columns_;
  int64_t height_;
  int64_t width_;
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  int64_t blocks_;
  int64_t strips_;
  WindowRows patches_;
};

}  // namespace

bool suits_winograd(const ConvProblem& problem, const Layout& input, const Layout& output) {
  const Window& window = problem.window;
  if (problem.groups != 1 || window.size != Ints{3, 3} || window.strides != Ints{1, 1} ||
      window.dilations != Ints{1, 1} || input.sizes[1] < kPanelWidth) {
    return false;
  }
  // In multiply-adds. A transform costs what 300 do, for a channel of a tile, and 150 for a filter.
  const auto in = static_cast<double>(input.sizes[1]);
  const auto out = static_cast<double>(round_up(output.sizes[1], kPanelWidth));
  const auto tiles = static_cast<double>(output.sizes[0] * ceil_div(output.sizes[2], kTileSide) *
                                         ceil_div(output.sizes[3], kTileSide));
  const auto pixels = static_cast<double>(output.sizes[0] * output.sizes[2] * output.sizes[3]);
  return tiles * (kPoints * in * out + 300 * (in + out)) + 150 * in * out < 9 * pixels * in * out;
}

KernelPtr prepare_winograd(const Window& window, const Layout& input, const Layout& output,
                           Epilogue epilogue, KernelPtr direct) {
  return std::make_unique<WinogradKernel>(window, input, output, std::move(epilogue),
                                          std::move(direct));
}

}  // namespace upslope::cpu
