// Float32 convolutions in which each lane of a vector computes its own output channel: depthwise
// filters, and groups that are so small that a vector holds whole ones.
#pragma once

#include "kernels/cpu/conv/depthwise_loops.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/problems.h"

namespace upslope::cpu {

bool fits_in_lanes(GroupSize group);

// Neighbouring windows overlap, so it computes a run of them at once, and loads each input pixel
// once for all of them. The input's channel stride must be 1, and the weights packed as one group.
// Unless `output` is dense, the epilogue must only add a bias.
KernelPtr prepare_depthwise(const Window& window, GroupSize group, const Layout& input,
                            const Layout& output, const Epilogue& epilogue);
// As prepare_filter_gradient.
KernelPtr prepare_depthwise_gradient(const Window& window, GroupSize group,
                                     const Operands& operands);

}  // namespace upslope::cpu
