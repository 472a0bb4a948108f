// The gradient of 3 x 3 filters by Winograd's method: the steps of winograd_loops.h, transposed.
//
//   1. Transform each tile's patch, and the gradient of its 4 x 4 pixels, to values at 6 x 6
//   points.
//   2. At each point, add up [input channels x tiles] times [tiles x output channels].
//   3. Transform the 36 sums of each pair of channels back to 3 x 3 taps.
#include <algorithm>

#include "kernels/cpu/conv/chunked_sum.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/conv/winograd_loops.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kTaps = 9;
constexpr int64_t kTilePixels = kTileSide * kTileSide;
// A block of the output has at most this many input channels, and as many output channels.
constexpr int64_t kBlockSide = 64;
// The tiles that are transformed before any is multiplied. More would spread the cost of updating
// the sums, but outgrow the cache.
constexpr int64_t kMaxTiles = 48;

class WinogradGradient {
 public:
  WinogradGradient(const Window& window, const Layout& input, const Layout& gradient)
      : loops_(winograd_loops()),
        kernels_(microkernels(TileOp::strided_gemm, DType::float32)),
        input_ahead_(prefetch_distance(input)),
        gradient_ahead_(prefetch_distance(gradient)),
        channels_(input.sizes[1]),
        columns_(gradient.sizes[1]),
        width_(round_up(std::min(columns_, kBlockSide), kPanelWidth)),
        grid_{gradient.sizes[0], columns_, ceil_div(gradient.sizes[2], kTileSide),
              ceil_div(gradient.sizes[3], kTileSide)},
        tiles_(grid_[0] * grid_[2] * grid_[3]),
        terms_(ceil_div(tiles_, kMaxTiles)),
        patches_(input, grid_,
                 {{kPatchSide, kPatchSide}, {kTileSide, kTileSide}, {1, 1}, window.pads_before}, 1,
                 0),
        pixels_(gradient, grid_, {{kTileSide, kTileSide}, {kTileSide, kTileSide}, {1, 1}, {0, 0}},
                1, 0) {}

  ChunkedSum as_sum() const {
    return {.elements = kTaps * channels_ * columns_,
            .blocks = ceil_div(channels_, kBlockSide) * ceil_div(columns_, kBlockSide),
            .terms = terms_,
            .scratch_bytes =
                (input_count() + kPoints * (gradient_stride() + sum_stride())) * kFloatBytes,
            .sum_chunk = *this};
  }

  void operator()(const Launch& launch, const Chunk& chunk) const {
    const Part part = part_of(launch, chunk);
    for (int64_t term = chunk.begin; term < chunk.end; ++term) {
      const int64_t first = even_start(tiles_, terms_, term);
      const int64_t tiles = even_start(tiles_, terms_, term + 1) - first;
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const Sources sources = sources_of(part, first + tile);
        loops_.transform_input(part.block, tile, sources.patch);
        loops_.transform_gradient(sources.pixels, part.columns, part.gradients + tile * width_,
                                  gradient_stride(), gradient_ahead_);
      }
      for (int64_t point = 0; point < kPoints; ++point)
        multiply(part, point, point, tiles, term > chunk.begin);
    }
    bool is_finite = true;
    for (int64_t row = 0; row < part.block.channels; ++row) {
      is_finite &= loops_.transform_sums(part.block.sums + row * width_, sum_stride(), part.columns,
                                         part.out + row * columns_, channels_ * columns_);
    }
    if (!is_finite) {
      sum_directly(part, even_start(tiles_, terms_, chunk.begin),
                   even_start(tiles_, terms_, chunk.end));
    }
  }

 private:
  // One block of the output. Its gradients lie as [point, tile, width_], and its sums as [point,
  // input channel, width_].
  struct Part {
    const Launch& launch;
    int64_t first_channel;
    int64_t first_column;
    int64_t columns;
    TileBlock block;
    float* gradients;
    float* out;
  };

  // Where a part's channels start in each pixel of a tile's patch, and of its gradient.
  struct Sources {
    const std::byte* patch[kPoints];
    const std::byte* pixels[kTilePixels];
  };

  static int64_t input_stride() { return point_stride(kMaxTiles, kChunk); }
  int64_t gradient_stride() const { return point_stride(kMaxTiles, width_); }
  int64_t sum_stride() const { return point_stride(std::min(channels_, kBlockSide), width_); }
  int64_t input_count() const {
    return ceil_div(std::min(channels_, kBlockSide), kChunk) * kPoints * input_stride();
  }
  // Where a channel's values at a point start, kChunk apart from tile to tile.
  static float* inputs_at(const Part& part, int64_t point, int64_t channel) {
    return part.block.inputs + (channel / kChunk * kPoints + point) * input_stride() +
           channel % kChunk;
  }

  Part part_of(const Launch& launch, const Chunk& chunk) const {
    const int64_t across = ceil_div(columns_, kBlockSide);
    const int64_t channel = chunk.block / across * kBlockSide;
    const int64_t column = chunk.block % across * kBlockSide;
    auto* const inputs = reinterpret_cast<float*>(chunk.scratch);
    float* const gradients = inputs + input_count();
    return {.launch = launch,
            .first_channel = channel,
            .first_column = column,
            .columns = std::min(kBlockSide, columns_ - column),
            .block = {.tiles = kMaxTiles,
                      .channels = std::min(kBlockSide, channels_ - channel),
                      .inputs = inputs,
                      .sums = gradients + kPoints * gradient_stride(),
                      .ahead = input_ahead_},
            .gradients = gradients,
            .out = reinterpret_cast<float*>(chunk.sums) + channel * columns_ + column};
  }

  Sources sources_of(const Part& part, int64_t tile) const {
    Sources sources;
    patches_.find_taps(part.launch.inputs[0].host(), tile, sources.patch);
    pixels_.find_taps(part.launch.inputs[1].host(), tile, sources.pixels);
    for (const std::byte*& pixel : sources.patch) pixel += part.first_channel * kFloatBytes;
    for (const std::byte*& pixel : sources.pixels) pixel += part.first_column * kFloatBytes;
    return sources;
  }

  // Sets or adds to a point's sums: its inputs times the gradients of `gradient_point`.
  void multiply(const Part& part, int64_t point, int64_t gradient_point, int64_t tiles,
                bool adds) const {
    const std::byte* table[kBlockSide];
    for (int64_t row = 0; row < part.block.channels; ++row)
      table[row] = reinterpret_cast<const std::byte*>(inputs_at(part, point, row));
    const TileColumn rows(kernels_, part.block.channels);
    const int64_t row_bytes = width_ * kFloatBytes;
    TileInput input;
    input.input_k_stride = kChunk * kFloatBytes;
    input.taps = 1;
    input.kc = tiles;
    input.weights.k_stride = row_bytes;
    for (int64_t column = 0; column < part.columns; column += kernels_.nr) {
      input.rows = table;
      input.weights.data = reinterpret_cast<const std::byte*>(
          part.gradients + gradient_point * gradient_stride() + column);
      input.prefetch = input.weights.data;
      auto* sums = reinterpret_cast<std::byte*>(part.block.sums + point * sum_stride() + column);
      TileOutput output{
          .out = sums,
          .out_stride = row_bytes,
          .base = adds ? sums : nullptr,
          .base_stride = adds ? row_bytes : 0,
          .columns = std::min(kernels_.nr, round_up(part.columns - column, kernels_.lanes))};
      rows.run(0, rows.count(), input, output);
    }
  }

  // The transforms spread an infinity over all nine taps as NaN, so then the part is summed again
  // without them. A tap takes the place of a point, and a pixel that of a tile.
  void sum_directly(const Part& part, int64_t first_tile, int64_t end_tile) const {
    const auto floats = [](const std::byte* data) { return reinterpret_cast<const float*>(data); };
    const std::byte* const outside = pixels_.padding() + part.first_column * kFloatBytes;
    for (int64_t tile = first_tile; tile < end_tile; ++tile) {
      const Sources sources = sources_of(part, tile);
      int64_t count = 0;
      for (int64_t pixel = 0; pixel < kTilePixels; ++pixel) {
        if (sources.pixels[pixel] == outside) continue;
        std::copy_n(floats(sources.pixels[pixel]), part.columns, part.gradients + count * width_);
        for (int64_t tap = 0; tap < kTaps; ++tap) {
          const float* from = floats(sources.patch[(pixel / kTileSide + tap / 3) * kPatchSide +
                                                   pixel % kTileSide + tap % 3]);
          for (int64_t start = 0; start < part.block.channels; start += kChunk) {
            std::copy_n(from + start, std::min(kChunk, part.block.channels - start),
                        inputs_at(part, tap, start) + count * kChunk);
          }
        }
        ++count;
      }
      for (int64_t tap = 0; tap < kTaps; ++tap) multiply(part, tap, 0, count, tile > first_tile);
    }
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      for (int64_t row = 0; row < part.block.channels; ++row) {
        std::copy_n(part.block.sums + tap * sum_stride() + row * width_, part.columns,
                    part.out + (tap * channels_ + row) * columns_);
      }
    }
  }

  const WinogradLoops& loops_;
  const MicrokernelSet& kernels_;
  int64_t input_ahead_;
  int64_t gradient_ahead_;
  int64_t channels_;
  int64_t columns_;
  int64_t width_;
  Ints grid_;  // the gradient's sizes, with tiles for pixels
  int64_t tiles_;
  int64_t terms_;
  WindowRows patches_;
  WindowRows pixels_;
};

}  // namespace

KernelPtr prepare_winograd_gradient(const Window& window, const Layout& input,
                                    const Layout& gradient) {
  return prepare_chunked_sum(WinogradGradient(window, input, gradient).as_sum());
}

}  // namespace upslope::cpu
