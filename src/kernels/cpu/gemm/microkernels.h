// Microkernels: the innermost loops of matmul, convolution and pooling. Each computes a tile of at
// most mr x nr outputs, with its accumulators in vector registers. driver.h explains the terms.
//
// All read their input through a table of row pointers, so a convolution needs no im2col buffer: a
// row is a pixel, each filter tap has its own pointers, and padding points at a constant row.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "upslope/dtype.h"

namespace upslope::cpu {

// How a tile leaves the registers: out = clamp(accumulators + base + residual). Strides are the
// bytes from one row to the next, and are 0 for a null pointer.
struct TileOutput {
  std::byte* out = nullptr;
  int64_t out_stride = 0;
  // The bias, with a stride of 0, or the partial sums of earlier K blocks. May be null.
  const std::byte* base = nullptr;
  int64_t base_stride = 0;
  const std::byte* residual = nullptr;  // may be null
  int64_t residual_stride = 0;
  bool clamps = false;
  double low = 0;
  double high = 0;
  int64_t columns = 0;  // the tile's width, at most nr

  void move_down(int64_t rows) {
    out += rows * out_stride;
    base += rows * base_stride;
    residual += rows * residual_stride;
  }
};

struct BlockScales;

// Some columns of the weights, over one K block. Strides are in bytes.
struct WeightStrip {
  const std::byte* data = nullptr;
  int64_t panels = 0;  // none if the weights are not packed
  int64_t panel_stride = 0;
  int64_t k_stride = 0;                 // TileOp::gemm's microkernels assume one row of a panel
  const BlockScales* scales = nullptr;  // only for block-quantized weights (block_loops.h)
};

// Rows of a matrix that will soon be needed, to prefetch. The stride and the length are in bytes.
struct UpcomingRows {
  const std::byte* data;
  int64_t stride;
  int64_t length;
};

// A tile's operands, over one K block of `taps` x `kc`.
struct TileInput {
  const std::byte* const* rows = nullptr;  // [tap][row]
  int64_t table_stride = 0;                // pointers from one tap to the next
  int64_t row_offset = 0;                  // bytes, added to every pointer
  int64_t input_k_stride = 0;              // bytes; only strided_gemm reads it
  int64_t taps = 0;
  int64_t kc = 0;
  WeightStrip weights;
  // For each k, a GEMM prefetches this address and then advances it by that many bytes. With
  // nothing to prefetch, give it an address that is already cached.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_step = 0;
  // How many tiles to compute, one below another. The channelwise microkernels of microkernels.cpp
  // always compute one.
  int64_t tiles = 1;
};

using Microkernel = void (*)(const TileInput& input, const TileOutput& output);

// One microkernel, compiled for each number of rows and of vectors up to a full tile.
struct MicrokernelSet {
  static constexpr int kMaxRows = 6;
  static constexpr int kMaxVectors = 4;

  int64_t mr;
  int64_t nr;
  int64_t lanes;  // columns in a vector
  // The microkernels sum (x - input_shift) * w, and the epilogue corrects for that. It is 128 for
  // Arm's sdot, which needs a signed x, and otherwise 0.
  int32_t input_shift;
  Microkernel variants[kMaxRows][kMaxVectors];  // [rows - 1][vectors - 1]

  Microkernel for_tile(int64_t rows, int64_t columns) const {
    return variants[rows - 1][(columns - 1) >> std::countr_zero(static_cast<uint64_t>(lanes))];
  }
};

// Rows cut into as few tiles as possible. Their heights differ by at most one, since a very short
// last tile would be slow.
class TileColumn {
 public:
  TileColumn(const MicrokernelSet& kernels, int64_t rows)
      : kernels_(kernels),
        count_((rows + kernels.mr - 1) / kernels.mr),
        height_(rows / count_),
        taller_(rows % count_) {}

  int64_t count() const { return count_; }
  int64_t first_row(int64_t tile) const { return tile * height_ + std::min(tile, taller_); }

  // Runs the tiles from `tile` up to `end`, and moves the input and output past them. One call
  // to a microkernel takes all the tiles of one height.
  void run(int64_t tile, int64_t end, TileInput& input, TileOutput& output) const {
    for (; tile < end; tile += input.tiles) {
      const int64_t height = height_ + (tile < taller_ ? 1 : 0);
      input.tiles = (tile < taller_ && taller_ < end ? taller_ : end) - tile;
      kernels_.for_tile(height, output.columns)(input, output);
      input.rows += height * input.tiles;
      input.prefetch += input.prefetch_step * input.taps * input.kc * input.tiles;
      output.move_down(height * input.tiles);
    }
  }

 private:
  const MicrokernelSet& kernels_;
  int64_t count_;
  int64_t height_;
  int64_t taller_;  // how many tiles, at the top, have one more row
};

enum class TileOp : uint8_t {
  // A matrix product with packed weights. The input's k are adjacent.
  gemm,
  // The same with neither operand packed: the input may be transposed, and the weights are
  // row-major. It reads them in whole vectors.
  strided_gemm,
  // The channelwise operations: a column reads only the same column of the input, over the taps.
  depthwise,
  max,
  sum,
};

// `dtype` is float32 or float64; or uint8, for max. `m` and `n` are those of the whole problem.
const MicrokernelSet& microkernels(TileOp op, DType dtype, int64_t m = INT64_MAX,
                                   int64_t n = INT64_MAX);

}  // namespace upslope::cpu
