// Low-precision GEMMs, and the conversions between floats and quantized integers.
//
// A quantized number q stands for (q - zero point) * scale. The two GEMMs here, named narrow_matmul
// and narrow_conv in .om files and reports, take uint8 inputs and int8 weights, and compute
//
//   epilogue(((x - x zero point) * weights) * x scale * scales + bias)
//
// with a scale and a bias for each output channel. The sum over K is exact, in int32. The same two
// also multiply bfloat16 by bfloat16, with float32 sums, scales of 1 and a zero point of 0.
//
// integer_matmul and integer_conv do the same for weights that have zero points, and can give the
// int32 sums themselves.
//
// compiler/precision/precision.h says how the scales are chosen.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Up to this K, a sum of uint8 * int8 products cannot overflow int32: 255 * 128 * K < 2^31. With
// a zero point a weight may reach 255, which halves the limit.
inline constexpr int64_t kMaxInt8K = 65536;

struct QuantizedOperands {
  Tensor x;            // uint8 or bfloat16
  Tensor x_scale = 1;  // one number, or for a matmul one for each row
  Tensor x_zero_point = 0;
  Tensor packed;  // the weights: int8 or bfloat16, from pack_matmul_weights or pack_conv_weights
  // If not empty, the weights are int16, and become int8 when their channel's entry is added.
  Ints zero_points;
  Tensor scales = 1;        // of the weights: one number, or one for each output channel
  Tensor bias;              // one for each output channel, even if all are 0
  bool gives_sums = false;  // as int32, with no scales or bias
};
// A convolution if the weights have window axes, and then `attrs` are those of kConvOp. The result
// is float32 until the compiler adds an epilogue, unless it is the sums.
Tensor quantized_gemm(const QuantizedOperands& operands, Attrs attrs);

// int16 accumulation. A CPU with no 8-bit dot product, such as x86 without VNNI, is twice as fast
// if it may add 2 or 4 products in int16 before it widens them to int32. Such a sum cannot
// saturate, for any uint8 input, if its positive weights add up to at most this, and so do its
// negative ones: 255 * 128 < 2^15. quantized_gemm checks the weights, and stores how many products
// are safe in the attribute `short_sums`.
inline constexpr int64_t kMaxInt16WeightSum = 128;
// For each output channel, the largest such total over all the sums of 2 or 4 products. From packed
// float32 weights to [group, panel, 16].
Tensor same_sign_weight_sums(const Tensor& packed, int64_t int16_products);

// From [group, panel, 16] to a vector with an entry for each output channel.
Tensor unpack_per_channel(const Tensor& values, Dim channels);

// round(x / scale) + zero point, with ties to even, clamped to the range of `dtype`.
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType dtype);
// (x - zero point) * scale.
Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType dtype);
// Their elementwise programs, by which passes know them. The inputs are x, the scale and the zero
// point; and to quantize, the type's lowest and highest values.
const ProgramPtr& quantizing_program();
const ProgramPtr& dequantizing_program();

// The smallest and the largest element, from one pass over x, for a dynamic scale.
Tensors min_max(const Tensor& x);

// Dynamic quantization. Returns x as uint8 with a zero point of 128, and a scale for each row.
Tensors quantize_rows(const Tensor& x);

}  // namespace upslope
