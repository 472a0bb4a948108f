// The parts from which ONNX's quantized operators and ONNX Runtime's are made. quantization.cpp
// says how they come to run on integers.
#pragma once

#include "frontends/onnx/lower/lowerings.h"
#include "ops/gemm/block_weights.h"

namespace upslope::onnx {

// Integers that stand for (values - zero point) * scale.
struct Quantized {
  Tensor values;
  Tensor scale;       // undefined for 1
  Tensor zero_point;  // undefined for 0
};

// As float32. A scale or a zero point that is a vector lies along `axis`.
Tensor dequantized(const Quantized& x, int64_t axis = -1);

// Packs [channels, K] codes of that many bits, whose scales are [channels, blocks]. Nothing unless
// they are constants, in blocks that the kernels take.
std::optional<BlockWeights> as_block_weights(const Quantized& weights, int64_t bits,
                                             int64_t block_size);

// As uint8, with the scale and the zero point that fit x's range.
Quantized quantize_dynamically(const Tensor& x);

// The product as float32. A vector of scales or zero points is for a's rows, or b's columns.
Tensor quantized_matmul(const Quantized& a, const Quantized& b);

// QLinearConv on `x`, which has its channels first, instead of the node's first input.
Tensor qlinear_conv(const Node& node, const Tensor& x);

Outputs lower_quantize(const Node& node);
Tensor lower_dequantize(const Node& node);

}  // namespace upslope::onnx
