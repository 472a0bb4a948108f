// The inner loops of products of 8-bit integers and of bfloat16. Depth counts words of four bytes.
#pragma once

#include "kernels/cpu/gemm/microkernels.h"

namespace upslope::cpu {

// Each of these microkernels leaves its sums as they are, int32 or float32, in whole vectors at
// TileOutput::out. `residual` is only prefetched.
struct QuantizedKernels {
  MicrokernelSet set;
  int32_t input_shift;  // the sums are of x less this
};
const QuantizedKernels& quantized_kernels(DType input, bool is_depthwise, int64_t short_sums);

// out = clamp((sums + starts) * row scale * scales + biases + residual * gain), rounded for uint8.
// The lists have whole vectors, and strides are in bytes.
struct Finishing {
  const std::byte* sums;
  int64_t sums_stride;
  const int32_t* starts;
  const float* scales;
  const float* biases;
  const float* row_scales;  // may be null
  const std::byte* residual;
  int64_t residual_stride;
  float gain;
  float low;
  float high;
  int32_t added;  // to uint8, after the rounding
  std::byte* out;
  int64_t out_stride;
  int64_t rows;
  int64_t columns;
};
using Finisher = void (*)(const Finishing&);
// The last two are float32 or the input's type; a residual of bool is none.
Finisher finisher(DType input, DType residual, DType out);

// Writes round(x / scale) + 128, and returns the scale that takes the largest magnitude to 127.
float quantize_row(const float* x, int64_t count, uint8_t* out);

}  // namespace upslope::cpu
