#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The outputs have the problem's rank, with size 1 on the reduced axes. Any strides will do.
KernelPtr prepare_reduce(const ReduceProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
