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
constexpr double kFilterTiles = 4;  // that take as long as the filters' transform

// A task is one strip of output channels for one block of tiles. A thread keeps the transformed
// input of its last block, and its tasks are consecutive, so few blocks are transformed twice and
// no thread waits for another.
class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Window& window, const Layout& input, const Layout& output, Epilogue epilogue,
                 KernelPtr direct)
      : is_integer_(epilogue.is_quantized()),
        loops_(is_integer_ ? *integer_winograd_loops() : winograd_loops()),
        epilogue_(std::move(epilogue)),
        direct_(std::move(direct)),
        ahead_(prefetch_distance(input)),
        channels_(input.sizes[1] / (is_integer_ ? 2 : 1)),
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
    return std::max<size_t>(max_threads() * slot_bytes() + 2 * channels_, direct_->scratch_bytes());
  }

  void run(const Launch& launch) const override {
    if (is_integer_ && !*launch.inputs.back().host<bool>()) return direct_->run(launch);
    const auto slot_at = [&](int slot) { return launch.scratch + slot * slot_bytes(); };
    for (int slot = 0; slot < max_threads(); ++slot) *slot_at(slot).host<int64_t>() = -1;
    const EpilogueOperands operands = epilogue_.bind(launch);
    // A quantized image is padded with its zero point.
    std::byte* const zero_points = slot_at(max_threads()).host();
    if (is_integer_) std::fill_n(zero_points, 2 * channels_, std::byte{operands.zero_point});
    std::atomic<bool> is_finite = true;
    const int64_t blocks = parts_for_threads(tiles_, blocks_, strips_, kFilterTiles);
    parallel_for(blocks * strips_, [&](int64_t task, int slot) {
      const int64_t first = even_start(tiles_, blocks, task / strips_);
      const int64_t tiles = even_start(tiles_, blocks, task / strips_ + 1) - first;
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
          if (operands.zero_point != 0)
            std::ranges::replace(patch, patches_.padding(), zero_points);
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
    const int64_t words = channels_ / (is_integer_ ? 2 : 1);
    return launch.inputs[1].host<float>() + column / kPanelWidth * 9 * words * kPanelWidth +
           column % kPanelWidth;
  }

  // Writes the tiles one line of them at a time. False if a result is not finite.
  bool write(const EpilogueOperands& operands, const TileBlock& block, int64_t first,
             int64_t column) const {
    const int64_t columns = std::min(loops_.columns, columns_ - column);
    BlockWriter writer(epilogue_, operands, 0, column, columns);
    // Integer sums wait here to be dequantized.
    constexpr int64_t kBandPixels = 28;
    alignas(kAlignment) std::byte bands[kTileSide * kBandPixels][kBlockColumns * kWordBytes];
    bool is_finite = true;
    for (int64_t tile = 0; tile < block.tiles;) {
      const auto [line, first_across] = std::div(first + tile, tiles_across_);
      const int64_t top = line % tiles_down_ * kTileSide;
      const int64_t left = first_across * kTileSide;
      const int64_t height = std::min(kTileSide, height_ - top);
      const int64_t width = std::min(
          {(block.tiles - tile) * kTileSide, width_ - left, is_integer_ ? kBandPixels : width_});
      const int64_t pixel = (line / tiles_down_ * height_ + top) * width_ + left;
      TileOutput output = writer.tile_output(pixel, 0, columns);
      if (is_integer_) output.out = bands[0];
      for (int64_t x = 0; x < width; x += kTileSide, ++tile) {
        is_finite &= loops_.transform_output(block, tile, output, is_integer_ ? width : width_,
                                             height, std::min(kTileSide, width - x));
        output.move_down(kTileSide);
      }
      // Whole lines of the image are consecutive rows of the output.
      const int64_t runs = width == width_ ? 1 : height;
      for (int64_t y = 0; y < runs; ++y) {
        writer.finish(pixel + y * width_, width * height / runs,
                      bands[is_integer_ ? y * width : 0]);
      }
    }
    return is_finite;
  }

  bool is_integer_;
  const WinogradLoops& loops_;
  Epilogue epilogue_;
  KernelPtr direct_;
  int64_t ahead_;
  int64_t channels_;  // as TileBlock counts them
  int64_t columns_;
  int64_t height_;
  int64_t width_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  int64_t blocks_;  // at the least
  int64_t strips_;
  WindowRows patches_;
};

// Whether the sums stay below kMaxWinogradSum for any input.
DerivedInput has_small_sums(const Layout& input, const Layout& output) {
  const int64_t words = 9 * input.sizes[1] / kWordBytes;
  const int64_t panels = ceil_div(output.sizes[1], kPanelWidth);
  const auto check = [=](const Launch& launch) {
    const auto* weights = launch.inputs[0].host<int8_t>();
    int64_t largest = 0;
    for (int64_t panel = 0; panel < panels; ++panel) {
      constexpr int64_t kRowBytes = kPanelWidth * kWordBytes;
      int32_t sums[2][kRowBytes] = {};  // of the positive weights, and of the negative ones
      for (int64_t word = 0; word < words; ++word, weights += kRowBytes) {
        for (int64_t i = 0; i < kRowBytes; ++i) {
          sums[0][i] += std::max<int32_t>(weights[i], 0);
          sums[1][i] -= std::min<int32_t>(weights[i], 0);
        }
      }
      for (const auto& own : sums) {
        for (int64_t i = 0; i < kRowBytes; i += kWordBytes)
          largest = std::max<int64_t>(largest, own[i] + own[i + 1] + own[i + 2] + own[i + 3]);
      }
    }
    *launch.outputs[0].host<bool>() = largest * UINT8_MAX < kMaxWinogradSum;
  };
  return {.input = 1,
          .tag = "has_small_sums",
          .layout = contiguous_layout(DType::boolean, {}),
          .make = kernel_of(check),
          .is_extra = true};
}

}  // namespace

double winograd_share(const ConvProblem& problem, const Layout& input, const Layout& output) {
  const Window& window = problem.window;
  if (problem.groups != 1 || window.size != Ints{3, 3} || window.strides != Ints{1, 1} ||
      window.dilations != Ints{1, 1} || input.sizes[1] < kPanelWidth) {
    return INFINITY;
  }
  const bool is_integer = input.dtype == DType::uint8;
  if (is_integer && (integer_winograd_loops() == nullptr || input.sizes[1] % (2 * kChunk) != 0))
    return INFINITY;
  // Costs are in the direct method's multiply-adds. One of int16 takes as long as two of int8.
  const double product = is_integer ? 2 : 1;
  const double channel = is_integer ? 450 : 300;  // to transform one channel of a tile
  const double filter = is_integer ? 260 : 150;
  const auto in = static_cast<double>(input.sizes[1]);
  const auto out = static_cast<double>(round_up(output.sizes[1], kPanelWidth));
  const auto tiles = static_cast<double>(output.sizes[0] * ceil_div(output.sizes[2], kTileSide) *
                                         ceil_div(output.sizes[3], kTileSide));
  const auto pixels = static_cast<double>(output.sizes[0] * output.sizes[2] * output.sizes[3]);
  return (tiles * (product * kPoints * in * out + channel * (in + out)) + filter * in * out) /
         std::max(9 * pixels * in * out, 1.0);
}

KernelPtr prepare_winograd(const Window& window, const Layout& input, const Layout& output,
                           Epilogue epilogue, KernelPtr direct) {
  auto kernel = std::make_unique<WinogradKernel>(window, input, output, std::move(epilogue),
                                                 std::move(direct));
  if (input.dtype == DType::uint8) kernel->derive(has_small_sums(input, output));
  return kernel;
}

}  // namespace upslope::cpu
