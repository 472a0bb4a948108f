// Quantized matmul and convolution: uint8 inputs by int8 weights, or bfloat16 by bfloat16.
//
// They run on the same driver as floats (driver.h), and differ in three ways.
//
// Words. A CPU's dot-product instruction multiplies the 4 bytes or 2 bfloat16 in each 32-bit lane
// by those of another vector, and adds the products to that lane's int32 or float32 accumulator
// (simd/dot_products-inl.h). So K counts such words. The weights are padded with zeros to whole
// words, and a microkernel broadcasts a word of the input where a float one broadcasts a number.
//
// Dequantization. An input x stands for (x - zero_point) * x_scale, and a weight w for w * scale,
// with a scale for each column. The microkernels only sum x * w, and the epilogue computes
//
//   (sum(x * w) - zero_point * sum(w)) * x_scale * scale + bias
//
// The second term is the zero-point correction; each column's sum(w) is stored with the weights. An
// image is padded with the zero point, which stands for 0, so the correction holds at its edges
// too. bfloat16 takes the same path, without the correction.
//
// Weights with a zero point z stand for w - z, which may not fit in a byte. The microkernels still
// sum x * w, and the epilogue subtracts z * sum(x), with sum(w - z) in place of sum(w) above. A
// pass before them finds each row's sum(x). Depthwise filters are widened to w - z instead.
//
// int16 accumulation. x86 without VNNI is about twice as fast if it may add 2 or 4 products in
// int16 before widening them. That could overflow, so the compiler checks the weights, and records
// how many products are safe for any input in the attribute "short_sums". Where that is only
// one, the microkernel checks each k for itself, and widens first only at those that need it.
#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// What the attributes say about an integer GEMM.
struct IntegerOptions {
  // 1, for no int16 accumulation; 2, for bytes 0 and 1 of a word, and bytes 2 and 3; or 4, for
  // those pairs and the same ones of the next word, where each tap's words are taken two by two.
  int64_t int16_products = 1;
  Ints zero_points;         // of the weights: one for each output channel, or none
  bool keeps_sums = false;  // the output is the int32 sums, with no scale, bias or epilogue
};

// The operands are those of QuantizedInput. A matmul has no window.
// Null for a grouped bfloat16 convolution whose groups are not whole words.
KernelPtr prepare_quantized_gemm(const ConvProblem& problem, const IntegerOptions& options,
                                 const Operands& operands);

// Null unless the input is float32, not empty, and dense in some order.
KernelPtr prepare_min_max(const Operands& operands);

// Dynamic quantization: from contiguous float32 rows to uint8 with a zero point of 128, and a scale
// for each row.
KernelPtr prepare_row_quantization(const Operands& operands);

}  // namespace upslope::cpu
