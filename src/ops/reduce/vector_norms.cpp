#include "ops/reduce/vector_norms.h"

#include <cmath>

#include "core/dtype.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// pow(), but with a gradient of 0 at 0, as in PyTorch. For an exponent below 1 it would be
// infinite.
Tensor power_flat_at_zero(const Tensor& x, double exponent) {
  const auto raised = [&](const Tensor& base) {
    return exponent == 0.5 ? sqrt(base) : pow(base, exponent);
  };
  if (exponent > 1 || !is_recorded({&x, 1})) return raised(x);
  const Tensor is_zero = eq(x, 0);
  return where(is_zero, std::pow(0.0, exponent), raised(where(is_zero, 1, x)));
}

Tensor general_norm(const Tensor& magnitudes, double p, const Ints& axes, bool keepdim) {
  const auto plain = [&](const Tensor& terms) {
    return power_flat_at_zero(sum(power_flat_at_zero(terms, p), axes, keepdim), 1 / p);
  };
  if (std::abs(p) <= 1) return plain(magnitudes);
  // High powers soon overflow or underflow, so the dominant element is first scaled to 1.
  const Ints reduced = reduction_axes("norm", axes, magnitudes.rank());
  const Tensor dominant = reduce(p > 0 ? Reduction::max : Reduction::min, magnitudes.detach(),
                                 reduced, true, magnitudes.dtype());
  const Tensor unit = where(logical_and(isfinite(dominant), ne(dominant, 0)), dominant, 1);
  return plain(magnitudes / unit) * (keepdim ? unit : squeeze(unit, reduced));
}

}  // namespace

Tensor norm(const Tensor& x, double p, const Ints& axes, bool keepdim) {
  const DType dtype = floating_type(x.dtype());
  const DType compute = compute_type(dtype);
  const auto sum_of = [&](const ProgramPtr& term) {
    return reduce({&x, 1}, {.kind = Reduction::sum,
                            .axes = reduction_axes("norm", axes, x.rank()),
                            .keepdim = keepdim,
                            .compute = compute,
                            .dtype = compute,
                            .load = term})[0];
  };
  static const auto squared = make_program<1>("square", [](const Expr& v) { return v * v; });
  if (p == 2) return cast(power_flat_at_zero(sum_of(squared), 0.5), dtype);
  if (p == 1) return cast(sum_of(program_of(ScalarOp::abs)), dtype);
  const Tensor wide = cast(x, compute);
  if (std::isinf(p)) return cast((p > 0 ? amax : amin)(abs(wide), axes, keepdim), dtype);
  if (p != 0) return cast(general_norm(abs(wide), p, axes, keepdim), dtype);
  // The nonzero elements are counted as floats, so that backward works and gives zeros.
  return cast(sum(elementwise(program_of(ScalarOp::ne), {wide, 0}, compute), axes, keepdim), dtype);
}

Tensor standard_deviation(const Tensor& x, const Ints& axes, double correction, bool keepdim) {
  const DType dtype = floating_type(x.dtype());
  const Tensor variance = var(cast(x, compute_type(dtype)), axes, correction, keepdim);
  return cast(power_flat_at_zero(variance, 0.5), dtype);
}

Tensor normalize(const Tensor& x, double p, const Ints& axes, double eps) {
  const Tensor wide = widen_half(x);
  return round_to_half(wide / clamp(norm(wide, p, axes, true), eps, {}), x);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, const Ints& axes, double eps) {
  // Broadcasting changes a vector's length, so it must come before the norms.
  const auto like_both = [](const Tensor& x, const Tensor& other) {
    if (type_of(x) == type_of(other)) return x;
    return x + to_device(zeros(other.shape(), other.dtype()), device_of(other));
  };
  const auto unit = [&](const Tensor& x) { return normalize(widen_half(x), 2, axes, eps); };
  const Tensor first = like_both(a, b);
  return round_to_half(sum(unit(first) * unit(like_both(b, a)), axes), first);
}

}  // namespace upslope
