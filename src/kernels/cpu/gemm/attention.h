#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Rows to prefetch, in bytes.
struct UpcomingRows {
  const std::byte* data;
  int64_t stride;
  int64_t length;
};

// Null if the operands do not suit the kernel.
KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
