// The inner loops of Winograd's F(4 x 4, 3 x 3), in float32: a tile of 6 x 6 pixels and a filter
// are each taken to 36 points, multiplied point by point, and taken back to 4 x 4 results.
#pragma once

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
};

// From one point to the next. The extra line keeps the points out of each other's cache sets.
constexpr int64_t point_stride(int64_t tiles, int64_t width) { return tiles * width + 16; }

struct WinogradLoops {
  int64_t columns;  // that `multiply` does at once

  void (*read_tile)(const TileBlock& block, int64_t tile, const std::byte* const* patch);
  // Takes packed filters, and prefetches those at `upcoming` towards its end.
  void (*multiply)(const TileBlock& block, const float* filters, const float* upcoming,
                   int64_t columns);
  // Writes `height` lines of `width` pixels of one tile. False if a result is not finite.
  bool (*write_tile)(const TileBlock& block, int64_t tile, const TileOutput& output,
                     int64_t line_pixels, int64_t height, int64_t width);
};

const WinogradLoops& winograd_loops();

}  // namespace upslope::cpu
