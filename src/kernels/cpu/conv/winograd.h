#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The time of Winograd's method on this float32 or uint8 convolution, over that of the direct one.
// It is infinite where the method does not apply.
double winograd_share(const ConvProblem& problem, const Layout& input, const Layout& output);

inline bool suits_winograd(const ConvProblem& problem, const Layout& input, const Layout& output) {
  return winograd_share(problem, input, output) < 1;
}

// The input's channel stride must be 1, and the weights packed. The transforms would spread an
// infinity over its whole tile as NaN. So if any result is not finite, `direct`, an ordinary kernel
// for the same operands, computes the output again. It also serves integer filters so large that
// their sums could overflow; they must be a constant, without zero points.
KernelPtr prepare_winograd(const Window& window, const Layout& input, const Layout& output,
                           Epilogue epilogue, KernelPtr direct);

// From the input and the gradient of the output, both with a channel stride of 1, to the gradient
// of the filters, which is dense in filter_gradient_order.
KernelPtr prepare_winograd_gradient(const Window& window, const Layout& input,
                                    const Layout& gradient);

}  // namespace upslope::cpu
