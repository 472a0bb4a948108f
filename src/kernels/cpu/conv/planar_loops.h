// The vector loops of planar convolution (planar.h), in float32 and float64. Strides count
// elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cpu/movement/tile_copy.h"

namespace upslope::cpu {

// With one output channel, this many rows share their loads. Their accumulators, up to 7 weights
// and an input fit in 16 registers.
inline constexpr int kSharedRows = 7;

// A rectangle of one group's output pixels, and the patch of input that it reads. Pixel (y, x)
// reads the patch at y * patch_row_stride + x + offset, for each offset. Up to kPanelWidth elements
// past a row's last pixel may be loaded.
struct PlanarTile {
  const std::byte* patch;
  int64_t patch_row_stride;
  std::span<const int64_t> offsets;  // [input channel][tap]
  int64_t taps;
  int64_t taps_across;
  int64_t taps_down;  // 0 unless each tap lies one output row below the one above it
  int64_t rows;
  int64_t columns;
  std::byte* pixels;  // the convolution's output, or its gradient
  int64_t row_stride;
  int64_t channel_stride;
  int64_t channels;  // at most kPanelWidth
};

struct PlanarLoops {
  // A TileCopy whose target has a column stride of 1. It is fast for a source stride of 2 as well.
  TileCopy copy;
  // Writes `count` elements, taking them in turn from `phases` rows that lie `phase_stride` apart.
  void (*interleave)(const std::byte* from, int64_t phase_stride, int64_t phases, std::byte* to,
                     int64_t count);
  // `weights` are one panel. `bias` may be null.
  void (*convolve)(const PlanarTile& tile, const std::byte* weights, const std::byte* bias);
  // Adds the tile's share to the gradient of the weights, [output channel][input channel][tap].
  void (*add_gradient)(const PlanarTile& tile, std::byte* sums);
};

const PlanarLoops& planar_loops(DType dtype);

}  // namespace upslope::cpu
