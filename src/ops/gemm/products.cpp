#include "ops/gemm/products.h"

#include "core/error.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Tensor matmul_of_rank(std::string_view op, int64_t rank, const Tensor& a, const Tensor& b) {
  if (a.rank() == rank && b.rank() == rank) return matmul(a, b);
  fail("{}: needs two tensors with {} axes, not {} and {}; use matmul", op, rank, a.shape(),
       b.shape());
}

}  // namespace

Tensor dot(const Tensor& a, const Tensor& b) { return matmul_of_rank("dot", 1, a, b); }
Tensor mm(const Tensor& a, const Tensor& b) { return matmul_of_rank("mm", 2, a, b); }
Tensor bmm(const Tensor& a, const Tensor& b) { return matmul_of_rank("bmm", 3, a, b); }

Tensor outer(const Tensor& a, const Tensor& b) {
  if (a.rank() == 1 && b.rank() == 1) return unsqueeze(a, 1) * b;
  fail("outer: needs two vectors, not {} and {}", a.shape(), b.shape());
}

}  // namespace upslope
