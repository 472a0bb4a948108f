#include "ops/linalg/matrix_functions.h"

#include <cmath>

#include "core/jit_tracer.h"
#include "ops/elementwise/formulas.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/solvers.h"
#include "ops/linalg/spectra.h"
#include "ops/reduce/vector_norms.h"
#include "ops/special/numbers.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Traced code cannot count its squarings from the data. It makes this many, and keeps those that
// each matrix needs.
constexpr int kTracedSquarings = 24;

Tensor norm_of_last_axes(const Tensor& a, const NormOrder& order) {
  if (const auto* name = std::get_if<std::string>(&order)) {
    if (*name == "fro") return norm(a, 2, {-2, -1}, false);
    if (*name == "nuc") return sum(svdvals(a), {-1});
    fail("matrix_norm: ord is 'fro', 'nuc' or a number, not '{}'", *name);
  }
  const double p = std::get<double>(order);
  if (std::abs(p) != 1 && std::abs(p) != 2 && !std::isinf(p))
    fail("matrix_norm: a number for ord is 1, 2, inf or the negative of one, not {}", p);
  const Tensor sizes = std::abs(p) == 2 ? svdvals(a) : sum(abs(a), {std::isinf(p) ? -1 : -2});
  if (p > 0 && sizes.dim(-1) == 0) return sum(sizes, {-1});
  return (p > 0 ? amax : amin)(sizes, {-1}, false);
}

// Taylor's series by Horner's rule. For a norm up to 1, the first term left out is below epsilon.
Tensor exp_of_small(const Tensor& a) {
  const Tensor identity = identity_like(a, a.dim(-1), a.dim(-1));
  const int degree = a.dtype() == DType::float64 ? 18 : 10;
  Tensor total = identity + a / degree;
  for (int k = degree - 1; k > 0; --k) total = add_scaled(identity, matmul(a, total), 1.0 / k);
  return total;
}

}  // namespace

Tensor matrix_norm(const Tensor& x, const NormOrder& order, const Ints& axes, bool keepdim) {
  const Tensor wide = as_matrices("matrix_norm", x);
  if (axes.size() != 2) fail("matrix_norm: needs two axes, not {}", axes);
  const Ints sorted = wrap_axes("matrix_norm", axes, x.rank());
  Ints arranged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != sorted[0] && axis != sorted[1]) arranged.push_back(axis);
  }
  for (const int64_t axis : axes) arranged.push_back(wrap_axis("matrix_norm", axis, x.rank()));
  const Tensor result = like_input(norm_of_last_axes(permute(wide, arranged), order), x);
  return keepdim ? unsqueeze(unsqueeze(result, sorted[0]), sorted[1]) : result;
}

Tensor matrix_power(const Tensor& a, int64_t n) {
  const Tensor matrices = as_square_matrices("matrix_power", a);
  if (n == 0) return clone(expand(identity_like(a, a.dim(-1), a.dim(-1)), a.shape()));
  if (n == 1) return clone(a);
  Tensor factor = n < 0 ? inv(matrices) : widen_half(a);
  Tensor total;
  for (int64_t rest = n; rest != 0; rest /= 2) {
    if (rest != n) factor = matmul(factor, factor);
    if (rest % 2 != 0) total = total.defined() ? matmul(total, factor) : factor;
  }
  return like_input(total, a);
}

// exp(A) is exp(A / 2^s), squared s times.
Tensor matrix_exp(const Tensor& a) {
  const Tensor matrices = as_square_matrices("matrix_exp", a);
  if (is_empty(a)) return like_input(clone(matrices), a);
  const Tensor size = matrix_norm(matrices.detach(), 1.0, {-2, -1}, /*keepdim=*/true);
  const Tensor squarings = ceil(log2(maximum(size, 1)));
  const int count = has_values(squarings)
                        ? static_cast<int>(amax(nan_to_num(squarings, 0, 0, 0)).item())
                        : kTracedSquarings;
  Tensor total = exp_of_small(matrices * where(le(squarings, count), exp2(-squarings), NAN));
  for (int step = 0; step < count; ++step) {
    // A matrix that is finished is not squared in vain, since an overflow would spoil its gradient.
    const Tensor goes_on = gt(squarings, step);
    const Tensor factor = where(goes_on, total, 0);
    total = where(goes_on, matmul(factor, factor), total);
  }
  return like_input(total, a);
}

}  // namespace upslope
