#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// A float32 depthwise convolution that loads each pixel once for all the windows along a line that
// hold it. Null for a window that it has no loop for. The input has adjacent channels.
KernelPtr prepare_depthwise(const Window& window, const Layout& input, const Layout& output,
                            const Epilogue& epilogue);

}  // namespace upslope::cpu
