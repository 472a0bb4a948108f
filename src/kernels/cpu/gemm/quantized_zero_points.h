// The passes that come before an integer GEMM, for its weights' zero points; see quantized.h.
#pragma once

#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {

// Runs `gemm` with one more input, as Epilogue::subtract_zero_points wants it: for each row, the
// sum of x - input_shift over all the bytes that the microkernels read.
KernelPtr with_row_sums(const TiledProblem& problem, const WindowRows& rows, KernelPtr gemm);

// From contiguous depthwise filters, with an int8 w at the start of each word, to the int32
// w - zero point. There is a zero point for each channel, or none.
KernelPtr prepare_filter_widening(const Layout& filters, const Ints& zero_points);

}  // namespace upslope::cpu
