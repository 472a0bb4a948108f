#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// The most rows that go through the phases of a softmax together.
inline constexpr int64_t kSoftmaxRowsTogether = 16;

// Whether it is contiguous float32, in rows that are long enough for vectors. Both kernels work
// along the last axis, and return null unless all their inputs are.
bool suits_softmax_kernels(const Layout& x);

// With one exponential for each element.
KernelPtr prepare_softmax(const Operands& operands);
// The inputs are the softmax and its gradient.
KernelPtr prepare_softmax_gradient(const Operands& operands);

}  // namespace upslope::cpu
