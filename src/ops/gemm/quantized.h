// Products of 8-bit integers or of bfloat16, and the ways there and back.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Sums of more bytes than this could overflow 32 bits.
inline constexpr int64_t kMaxInt8K = 65536;

struct QuantizedOperands {
  Tensor x;  // uint8 or bfloat16
  Tensor x_scale = 1;
  Tensor x_zero = 0;
  Tensor packed;  // as a fused product's, in int8 or bfloat16
  Tensor scales = 1;
  Tensor bias;
};
// A convolution if the attributes have `groups`. The result is float32.
Tensor quantized_gemm(const QuantizedOperands& operands, Attrs attrs);

// CPUs without a dot product of bytes are twice as fast if they may sum 2 or 4 products in 16 bits.
// That is exact for any x if the weights of one sign in each such sum come to no more than this.
inline constexpr int64_t kMaxInt16WeightSum = 128;
// The most that they do come to, for each column of float32 weights: [group, panel, 16].
Tensor same_sign_weight_sums(const Tensor& packed, int64_t short_sums);

// [group, panel, ..., 16] to one entry for each channel.
Tensor by_packed_channel(const Tensor& values, Dim channels);

// The programs' inputs are x, the scale and the zero point; and for quantising, the type's ends.
const ProgramPtr& quantizing_program();
const ProgramPtr& dequantizing_program();
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype);
Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype);

// uint8 about 128, and a scale for each row.
Tensors quantize_rows(const Tensor& x);

}  // namespace upslope
