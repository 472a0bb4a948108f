#pragma once

#include "kernels/fused_problem.h"
#include "kernels/kernel.h"

namespace upslope::cpu {

// Null if the steps are better run one by one, as where a row is too large for the cache.
KernelPtr prepare_fused(const FusedProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
