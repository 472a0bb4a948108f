#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Rows of the next head's operands, to prefetch. The stride and the length are in bytes.
struct UpcomingRows {
  const std::byte* data;
  int64_t stride;
  int64_t length;
};

// Null unless it computes in float32, has keys, and its scores are exactly queries x keys.
KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
