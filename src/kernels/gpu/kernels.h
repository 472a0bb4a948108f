// The GPU's kernels. Each is prepared for `operands.gpu`, and is null if that device cannot run it.
#pragma once

#include "kernels/fused_problem.h"
#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::gpu {

KernelPtr prepare_elementwise(const Program& program, DType compute, const Operands& operands);
// The outputs have the reduced axes, with size 1.
KernelPtr prepare_reduce(const ReduceProblem& problem, const Operands& operands);
// Null also if a reduction is over other axes than a row's.
KernelPtr prepare_fused(const FusedProblem& problem, const Operands& operands);

// `epilogue` is null for a plain matmul, whose weights are not packed.
KernelPtr prepare_matmul(const Operands& operands, const ProgramPtr& epilogue);
// Null also for float64, and for only a few queries.
KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands);
KernelPtr prepare_conv(const ConvProblem& problem, const Operands& operands);
KernelPtr prepare_pool(Pooling kind, const Window& window, const Operands& operands);

KernelPtr prepare_concat(const Operands& operands, int64_t axis);
KernelPtr prepare_insert(const Operands& operands, const Ints& starts, const Ints& steps);
KernelPtr prepare_gather(const Operands& operands);
KernelPtr prepare_scatter(const Operands& operands, const Program& combine);
KernelPtr prepare_iota(const Operands& operands);

// Runs a CPU kernel on copies of a GPU's operands.
KernelPtr through_cpu(KernelPtr kernel, const Operands& operands);

}  // namespace upslope::gpu
