#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Whether Winograd's method applies to this float32 convolution, and takes less time.
bool suits_winograd(const ConvProblem& problem, const Layout& input, const Layout& output);

// The input has adjacent channels and the weights are packed. An infinity would spread over its
// tile as NaN, so `direct`, a kernel for the same operands, runs again where a result is not
// finite.
KernelPtr prepare_winograd(const Window& window, const Layout& input, const Layout& output,
                           Epilogue epilogue, KernelPtr direct);

}  // namespace upslope::cpu
