// Schedules Winograd's method over threads. winograd_loops.h explains the method.
#include "kernels/cpu/conv/winograd.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/threads.h"
#include "kernels/cpu/conv/winograd_loops.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {
namespace {

// More tiles in a block spread the cost of transforming the filters, but outgrow the cache.
constexpr int64_t kMaxTiles = 50;

// A task is one strip of output channels for one block of tiles. A thread keeps the transformed
// input of its last block, and its tasks are consecutive, so few blocks are transformed twice and
// no thread waits for another.
class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Window& window, const Layout& input, const Layout& output, Epilogue epilogue,
                 KernelPtr direct)
      : loops_(winograd_loops()),
        epilogue_(std::move(epilogue)),
        direct_(std::move(direct)),
        ahead_(prefetch_distance(input)),
        channels_(input.sizes[1]),
        columns_(output.sizes[1]),
        height_(output.sizes[2]),
        width_(output.sizes[3]),
        tiles_down_(ceil_div(height_, kTileSide)),
        tiles_across_(ceil_div(width_, kTileSide)),
        tiles_(output.sizes[0] * tiles_down_ * tiles_across_),
        blocks_(ceil_div(tiles_, kMaxTiles)),
        strips_(ceil_div(columns_, loops_.columns)),
        patches_(input, {output.sizes[0], columns_, tiles_down_, tiles_across_},
                 {{kPatchSide, kPatchSide}, {kTileSide, kTileSide}, {1, 1}, window.pads_before}, 1,
                 0) {}

  size_t scratch_bytes() const override {
    return std::max<size_t>(max_threads() * slot_bytes(), direct_->scratch_bytes());
  }

  void run(const Launch& launch) const override {
    const auto slot_at = [&](int slot) { return launch.scratch + slot * slot_bytes(); };
    for (int slot = 0; slot < max_threads(); ++slot) *slot_at(slot).host<int64_t>() = -1;
    const EpilogueOperands operands = epilogue_.bind(launch);
    std::atomic<bool> is_finite = true;
    parallel_for(blocks_ * strips_, [&](int64_t task, int slot) {
      const int64_t first = even_start(tiles_, blocks_, task / strips_);
      const int64_t tiles = even_start(tiles_, blocks_, task / strips_ + 1) - first;
      float* const sums = (slot_at(slot) + kAlignment).host<float>();
      const TileBlock block{.tiles = tiles,
                            .channels = channels_,
                            .inputs = sums + sum_count(),
                            .sums = sums,
                            .ahead = ahead_};
      if (std::exchange(*slot_at(slot).host<int64_t>(), first) != first) {
        for (int64_t tile = 0; tile < tiles; ++tile) {
          const std::byte* patch[kPoints];
          patches_.find_taps(launch.inputs[0].host(), first + tile, patch);
          loops_.transform_input(block, tile, patch);
        }
      }
      const int64_t column = task % strips_ * loops_.columns;
      loops_.multiply(block, filters_at(launch, column),
                      filters_at(launch, (task + 1) % strips_ * loops_.columns),
                      std::min(loops_.columns, columns_ - column));
      if (!write(operands, block, first, column)) is_finite.store(false, std::memory_order_relaxed);
    });
    if (!is_finite) direct_->run(launch);
  }

 private:
  int64_t sum_count() const {
    return round_up(kPoints * point_stride(ceil_div(tiles_, blocks_), loops_.columns), kPanelWidth);
  }
  // A thread's scratch: the number of its block's first tile (-1 for none), the sums, the inputs.
  int64_t slot_bytes() const {
    const int64_t inputs =
        ceil_div(channels_, kChunk) * kPoints * point_stride(ceil_div(tiles_, blocks_), kChunk);
    return kAlignment + (sum_count() + inputs) * int64_t{sizeof(float)};
  }

  const float* filters_at(const Launch& launch, int64_t column) const {
    return launch.inputs[1].host<float>() + column / kPanelWidth * 9 * channels_ * kPanelWidth +
           column % kPanelWidth;
  }

  // Writes the tiles one line of them at a time. False if a result is not finite.
  bool write(const EpilogueOperands& operands, const TileBlock& block, int64_t first,
             int64_t column) const {
    const int64_t columns = std::min(loops_.columns, columns_ - column);
    BlockWriter writer(epilogue_, operands, 0, column, columns);
    bool is_finite = true;
    for (int64_t tile = 0; tile < block.tiles;) {
      const auto [line, first_across] = std::div(first + tile, tiles_across_);
      const int64_t top = line % tiles_down_ * kTileSide;
      const int64_t left = first_across * kTileSide;
      const int64_t height = std::min(kTileSide, height_ - top);
      const int64_t width = std::min((block.tiles - tile) * kTileSide, width_ - left);
      const int64_t pixel = (line / tiles_down_ * height_ + top) * width_ + left;
      TileOutput output = writer.tile_output(pixel, 0, columns);
      for (int64_t x = 0; x < width; x += kTileSide, ++tile) {
        is_finite &= loops_.transform_output(block, tile, output, width_, height,
                                             std::min(kTileSide, width - x));
        output.move_down(kTileSide);
      }
      // Whole lines of the image are consecutive rows of the output.
      const int64_t runs = width == width_ ? 1 : height;
      for (int64_t y = 0; y < runs; ++y) {
        writer.finish(pixel + y * width_, width * height / runs);
      }
    }
    return is_finite;
  }

  const WinogradLoops& loops_;
  Epilogue epilogue_;
  KernelPtr direct_;
  int64_t ahead_;
  int64_t channels_;
  int64_t columns_;
  int64_t height_;
  int64_t width_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  int64_t blocks_;
  int64_t strips_;
  WindowRows patches_;
};

}  // namespace

double winograd_share(const ConvProblem& problem, const Layout& input, const Layout& output) {
  const Window& window = problem.window;
  if (problem.groups != 1 || window.size != Ints{3, 3} || window.strides != Ints{1, 1} ||
      window.dilations != Ints{1, 1} || input.sizes[1] < kPanelWidth) {
    return INFINITY;
  }
  // Costs are in multiply-adds. Transforming one channel of a tile costs about 300, and one 3 x 3
  // filter about 150.
  const auto in = static_cast<double>(input.sizes[1]);
  const auto out = static_cast<double>(round_up(output.sizes[1], kPanelWidth));
  const auto tiles = static_cast<double>(output.sizes[0] * ceil_div(output.sizes[2], kTileSide) *
                                         ceil_div(output.sizes[3], kTileSide));
  const auto pixels = static_cast<double>(output.sizes[0] * output.sizes[2] * output.sizes[3]);
  return (tiles * (kPoints * in * out + 300 * (in + out)) + 150 * in * out) /
         std::max(9 * pixels * in * out, 1.0);
}

KernelPtr prepare_winograd(const Window& window, const Layout& input, const Layout& output,
                           Epilogue epilogue, KernelPtr direct) {
  return std::make_unique<WinogradKernel>(window, input, output, std::move(epilogue),
                                          std::move(direct));
}

}  // namespace upslope::cpu
