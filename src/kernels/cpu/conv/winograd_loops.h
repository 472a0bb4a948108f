// The inner loops of Winograd's F(4 x 4, 3 x 3), in float32. A tile is 4 x 4 output pixels, and its
// patch the 6 x 6 input pixels that they read. Three steps compute it:
//
//   1. Transform each channel of the patch, and each 3 x 3 filter, to values at 6 x 6 points.
//   2. At each point, multiply [tiles x input channels] by [input channels x output channels].
//   3. Transform each output channel's 36 sums back to 4 x 4 pixels.
//
// That takes 36 multiplications for each pair of channels, where the direct method takes 144.
#pragma once

#include "core/layout.h"
#include "kernels/cpu/gemm/microkernels.h"

namespace upslope::cpu {

inline constexpr int64_t kTileSide = 4;
inline constexpr int64_t kPatchSide = 6;
inline constexpr int64_t kPoints = kPatchSide * kPatchSide;
// Input channels are taken this many at a time, so that the filters' points stay in the cache.
inline constexpr int64_t kChunk = 32;

// A block of tiles. Its inputs lie as [chunk, point, tile, kChunk], its sums as [point, tile,
// column].
struct TileBlock {
  int64_t tiles;
  int64_t channels;
  float* inputs;
  float* sums;
  int64_t ahead;  // see prefetch_distance
};

// Floats from one point to the next. An extra cache line keeps the points out of each other's cache
// sets.
constexpr int64_t point_stride(int64_t tiles, int64_t width) { return tiles * width + 16; }

// A transform prefetches the pixels this many bytes after its own, which are those of the tile
// below. A small image is in the cache already.
inline int64_t prefetch_distance(const Layout& images) {
  return images.bytes() > (2 << 20) ? kTileSide * images.strides[2] * int64_t{sizeof(float)} : 0;
}

struct WinogradLoops {
  int64_t columns;  // the output channels that one call of `multiply` computes

  // `patch` has a pointer to each of the tile's input pixels.
  void (*transform_input)(const TileBlock& block, int64_t tile, const std::byte* const* patch);
  // Transforms the packed filters as it goes, and towards its end prefetches those at `upcoming`.
  void (*multiply)(const TileBlock& block, const float* filters, const float* upcoming,
                   int64_t columns);
  // Writes `height` lines of `width` pixels of one tile, in an image `line_pixels` wide. False if a
  // result is not finite.
  bool (*transform_output)(const TileBlock& block, int64_t tile, const TileOutput& output,
                           int64_t line_pixels, int64_t height, int64_t width);

  // For the filters' gradient, the transposes of the output's transform and of the filters'. The
  // points lie `stride` floats apart, with room for whole vectors. The second is false if a result
  // is not finite.
  void (*transform_gradient)(const std::byte* const* pixels, int64_t columns, float* points,
                             int64_t stride, int64_t ahead);
  bool (*transform_sums)(const float* points, int64_t stride, int64_t columns, float* taps,
                         int64_t tap_stride);
};

const WinogradLoops& winograd_loops();

// The same steps for uint8 pixels and int8 filters, with exact sums; null where int16 products are
// slow. An entry is then a word of two int16 channels, and TileBlock::channels counts those. There
// are no loops for the gradient, and `transform_output` only stores int32 sums.
//
// The channels must be a multiple of 2 * kChunk, and no sum may reach kMaxWinogradSum in magnitude.
const WinogradLoops* integer_winograd_loops();
inline constexpr int64_t kMaxWinogradSum = 1 << 25;

}  // namespace upslope::cpu
