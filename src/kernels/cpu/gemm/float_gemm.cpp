#include "kernels/cpu/gemm/float_gemm.h"

#include <algorithm>

#include "core/shortcuts.h"
#include "kernels/cpu/gemm/inner_product.h"
#include "kernels/cpu/gemm/sparse.h"
#include "kernels/cpu/gemm/tiled_kernel.h"

namespace upslope::cpu {

KernelPtr prepare_float_gemm(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                             const Epilogue& epilogue, bool has_constant_weights) {
  if (problem.op != TileOp::gemm || problem.dtype != DType::float32)
    return prepare_tiled(problem, std::move(rows), epilogue);
  const bool may_be_fast = has_constant_weights && is_enabled(Shortcut::fast_inner_product);
  const double share = may_be_fast ? std::min(inner_product_share(problem), 1.0) : 1;
  KernelPtr dense = (share < 1 ? prepare_inner_product : prepare_tiled)(problem, rows, epilogue);
  return skipping_zeros(problem, std::move(rows), epilogue, std::move(dense), share);
}

}  // namespace upslope::cpu
