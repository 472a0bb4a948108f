// The register-tiled inner loops of matmul, convolution and pooling. All read their input through
// a table of row pointers, so a convolution needs no im2col buffer: a row is a pixel, each filter
// tap has its own pointers, and padding points at a constant row.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "upslope/dtype.h"

namespace upslope::cpu {

// How a tile leaves the registers: out = clamp(sums + base + residual). Strides are in bytes.
struct TileOutput {
  std::byte* out = nullptr;
  int64_t out_stride = 0;
  const std::byte* base = nullptr;  // the bias, or the sums so far; null only with a stride of 0
  int64_t base_stride = 0;
  const std::byte* residual = nullptr;  // may be null
  int64_t residual_stride = 0;
  bool clamps = false;
  double low = 0;
  double high = 0;
  int64_t columns = 0;

  void move_down(int64_t rows) {
    out += rows * out_stride;
    base += rows * base_stride;
    residual += rows * residual_stride;
  }
};

struct TileInput {
  const std::byte* const* rows = nullptr;  // [tap][row]
  int64_t table_stride = 0;                // pointers from one tap to the next
  int64_t taps = 0;
  int64_t row_offset = 0;  // bytes, added to every pointer
  int64_t depth = 0;       // products for each tap
  const std::byte* weights = nullptr;
  int64_t panel_stride = 0;  // bytes
  int64_t weight_step = 0;   // bytes from one product's weights to the next's; not for gemm
  int64_t input_step = 0;    // the same for the input, for strided_gemm
  // Weights that will be wanted next, fetched this many bytes for each product.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_step = 0;
  int64_t tiles = 1;  // one below another; float32's depthwise, max and sum take only one
};

using Microkernel = void (*)(const TileInput& input, const TileOutput& output);

// The variants of one microkernel, for each tile size up to its largest.
struct MicrokernelSet {
  static constexpr int kMaxRows = 6;
  static constexpr int kMaxVectors = 4;

  int64_t rows;
  int64_t columns;
  int64_t lanes;
  Microkernel variants[kMaxRows][kMaxVectors];

  Microkernel for_tile(int64_t tile_rows, int64_t tile_columns) const {
    return variants[tile_rows - 1]
                   [(tile_columns - 1) >> std::countr_zero(static_cast<uint64_t>(lanes))];
  }
};

// Rows cut into tiles whose heights differ by at most one.
class TileColumn {
 public:
  TileColumn(const MicrokernelSet& set, int64_t rows)
      : set_(set),
        tiles_((rows + set.rows - 1) / set.rows),
        height_(rows / tiles_),
        taller_(rows % tiles_) {}

  int64_t tiles() const { return tiles_; }

  // Runs the tiles from `tile` up to `end`, and moves the input and output past them.
  void run(int64_t tile, int64_t end, TileInput& input, TileOutput& output) const {
    for (; tile < end; tile += input.tiles) {
      const int64_t height = height_ + (tile < taller_ ? 1 : 0);
      input.tiles = (tile < taller_ && taller_ < end ? taller_ : end) - tile;
      set_.for_tile(height, output.columns)(input, output);
      input.rows += height * input.tiles;
      input.prefetch += input.prefetch_step * input.taps * input.depth * input.tiles;
      output.move_down(height * input.tiles);
    }
  }

 private:
  const MicrokernelSet& set_;
  int64_t tiles_;
  int64_t height_;
  int64_t taller_;  // how many have one more row
};

enum class TileOp : uint8_t {
  // Every column is a sum of products over a row's taps and depth.
  gemm,
  // The same for operands as they lie: the input may be transposed, and the weights are rows, of
  // which whole vectors are read.
  strided_gemm,
  // In these, a column reads only the same column of the input.
  depthwise,
  max,
  sum,
};

// `dtype` is float32, or for all but strided_gemm float64, or for max uint8.
const MicrokernelSet& microkernels(TileOp op, DType dtype, int64_t rows = INT64_MAX);

}  // namespace upslope::cpu
