// The vector loops of quantized GEMMs, which quantized.h explains.
#pragma once

#include <optional>
#include <utility>

#include "kernels/cpu/gemm/blocks.h"

namespace upslope::cpu {

inline constexpr int64_t kWordBytes = 4;

// `op` is gemm, or for uint8 also depthwise. These microkernels use only part of a TileOutput: the
// accumulators (int32, or float32 for bfloat16) start from `base` if there is one, and are stored
// at `out` as they are, in whole vectors. `residual` is only prefetched.
const MicrokernelSet& quantized_microkernels(TileOp op, DType input, int64_t int16_products);

// What dequantization needs for each column of a block.
struct ColumnFactors {
  int32_t corrections[kBlockColumns];  // (input_shift - zero point) * the column's sum of weights
  float scales[kBlockColumns];
  float biases[kBlockColumns];
};

// For each element of a band of accumulators, the few rows that are finished together (driver.h):
//
//   sum = accumulator + correction - row sum * zero point
//   y = sum * row scale * scale + bias + residual * residual_gain
//   out = clamp(y, low, high), and for 8 bits then round(out) + offset
struct Dequantization {
  const std::byte* accumulators;  // in rows of kBlockColumns
  int64_t rows;
  int64_t columns;
  const ColumnFactors* factors;
  const int32_t* row_sums;     // null unless the weights have zero points
  const int32_t* zero_points;  // one for each column; read in whole vectors
  const float* row_scales;     // may be null
  const std::byte* residual;
  int64_t residual_stride;  // bytes
  float residual_gain;
  float low;
  float high;
  int32_t offset;  // the output's zero point
  std::byte* out;
  int64_t out_stride;  // bytes
};
using Dequantizer = void (*)(const Dequantization&);
// `input` is the GEMM's input type. The residual, if any, and the output are of that or float32. If
// it is uint8, the output may also be int8, or int32 for the sums themselves.
Dequantizer dequantizer(DType input, std::optional<DType> residual, DType out);

// Both are NaN if any element is. `count` is at least 1.
std::pair<float, float> min_and_max(const float* x, int64_t count);

// Writes round(x / scale) + 128, and returns the scale that takes the largest magnitude to 127.
float quantize_row(const float* x, int64_t count, uint8_t* out);

}  // namespace upslope::cpu
