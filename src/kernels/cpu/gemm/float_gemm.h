#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {

// A GEMM of floats, on the driver (tiled_kernel.h), or by a method that does less arithmetic where
// that takes less time (inner_product.h, sparse.h). `has_constant_weights` says that the launch's
// weights are a model's constant, as it is stored or derived.
KernelPtr prepare_float_gemm(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                             const Epilogue& epilogue, bool has_constant_weights);

}  // namespace upslope::cpu
