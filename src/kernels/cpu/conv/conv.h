#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Takes [batch, channels, spatial...] with one to three spatial axes. Any strides will do, and
// channels-last ones need no copy.
KernelPtr prepare_conv(const ConvProblem& problem, const Operands& operands);
// The order in memory of an output that needs no copy.
Ints conv_order(const ConvProblem& problem, const Layout& input, const Ints& output);

// The same for a transposed convolution, with no epilogue and no empty operand. The weights are
// [in, out / groups, window...]. The window's pads are cut off the result, and may be negative.
KernelPtr prepare_conv_transpose(const ConvProblem& problem, const Operands& operands);
Ints conv_transpose_order(const ConvProblem& problem, const Layout& input, Ints output);

}  // namespace upslope::cpu
