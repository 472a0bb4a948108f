// Vector loops over runs of 8-bit numbers, for quantized_evaluator.h. A byte is an int8 where
// `is_signed` says so. An output may be the input itself, if their types have one size.
#pragma once

#include <array>
#include <cstdint>

namespace upslope::cpu {

using ByteTable = std::array<uint8_t, 256>;

struct Quantization {
  float scale = 1;
  float zero_point = 0;
  // Only to quantize. These and the zero point must then be small integers.
  float low = 0;
  float high = 0;
};

struct ByteLoops {
  // table[x]
  void (*look_up)(const uint8_t* x, int64_t count, const ByteTable& table, uint8_t* out);
  // (x - zero point) * scale
  void (*dequantize)(const uint8_t* x, bool is_signed, int64_t count, Quantization from,
                     float* out);
  // clamp(round(x / scale) + zero point, low, high), or 0 for NaN.
  void (*quantize)(const float* x, int64_t count, Quantization to, uint8_t* out);
  // These dequantize two runs of uint8, and quantize their sum or product. The quantizations are
  // those of a, b and the output.
  using Combine = void (*)(const uint8_t* a, const uint8_t* b, int64_t count,
                           const std::array<Quantization, 3>& quantizations, uint8_t* out);
  Combine add;
  Combine multiply;
};

const ByteLoops& byte_loops();

}  // namespace upslope::cpu
