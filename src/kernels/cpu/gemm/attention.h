#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Null unless it has keys, and its scores are exactly queries x keys.
KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands);

// The inputs are attention's, and then the gradient of its result. The score program may only add
// masks to a score or replace it by minus infinity. The outputs are the gradients of the queries,
// of the keys as [..., S, d], and of the values, in the compute type and with all the batch axes.
// Null where prepare_attention is.
KernelPtr prepare_attention_gradient(const AttentionProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
