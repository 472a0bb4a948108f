#pragma once

#include "kernels/cpu/conv/depthwise_loops.h"
#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// What the lanes of a vector compute.
enum class ConvMethod : uint8_t {
  gemm,       // output channels of one group
  depthwise,  // output channels of several groups (depthwise.h)
  planar,     // neighbouring pixels of one channel (planar.h)
};

// The method that should take the least time, with any transposition of the input. It serves the
// gradient of the weights too.
ConvMethod choose_method(const ConvProblem& problem, const Layout& input, const Ints& output);

inline GroupSize group_size(const ConvProblem& problem, const Layout& input, const Ints& output) {
  return {input.sizes[1] / problem.groups, output[1] / problem.groups};
}

}  // namespace upslope::cpu
