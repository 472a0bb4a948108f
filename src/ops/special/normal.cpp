// The tails of the normal distribution, and their inverses. All rest on one fit of erfcx.
#include <cmath>
#include <numbers>

#include "ops/special/approximation.h"
#include "ops/special/functions.h"

namespace upslope {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

// Where erfc would lose precision, Laplace's continued fraction takes over.
long double exact_erfcx(long double y) {
  if (y < 5) return std::exp(y * y) * std::erfc(y);
  long double denominator = y;
  for (int k = 60; k > 0; --k) denominator = y + k / (2 * denominator);
  return std::numbers::inv_sqrtpi_v<long double> / denominator;
}

// For y >= 0. erfcx(y) (y + 1/2) is nearly constant, and smooth in 4 / (y + 4).
Expr scaled_tail(const Expr& y, DType compute) {
  const auto flattened = [](long double r) { return exact_erfcx(4 / r - 4) * (4 / r - 3.5L); };
  return fitted(flattened, 0, 1, 4 / (y + 4), compute) / (y + 0.5);
}

// exp(scale x^2). The exponential would magnify the rounding of the square, so that is split into
// an exact part and a small one.
Expr gaussian(const Expr& x, double scale) {
  using namespace scalar;
  const Expr size = minimum(abs(x), 40);
  const Expr coarse = floor(size * 16) / 16;
  return exp(coarse * coarse * scale) * exp((size - coarse) * (size + coarse) * scale);
}

// erfc(x sqrt(scale)).
Expr erfc_formula(const Expr& x, double scale, DType compute) {
  using namespace scalar;
  const Expr y = x * std::sqrt(scale);
  const Expr tail = scaled_tail(abs(y), compute) * gaussian(x, -scale);
  return where(lt(abs(y), 0.5), 1 - erf(y), where(lt(y, 0), 2 - tail, tail));
}

// The y >= 0 for which log(erfc(y)) is `target`. Winitzki's approximation has three digits, and
// each step of Halley's method triples them.
Expr inverse_log_erfc(const Expr& target, DType compute) {
  using namespace scalar;
  constexpr double kWinitzki = 0.147;
  const Expr erf_value = -expm1(target);
  const Expr w = -(target + log1p(erf_value));
  const Expr b = 2 / (std::numbers::pi * kWinitzki) - w * 0.5;
  Expr y = where(lt(erf_value, 0.05), erf_value / (2 * inv_sqrtpi),
                 sqrt(sqrt(b * b + w / kWinitzki) - b));
  for (int step = 0; step < (compute == DType::float64 ? 2 : 1); ++step) {
    const Expr scaled = scaled_tail(y, compute);
    const Expr hazard = 2 * inv_sqrtpi / scaled;
    const Expr newton = (where(lt(y, 0.5), log1p(-erf(y)), log(scaled) - y * y) - target) / hazard;
    y = y + newton / (1 + newton * (hazard * 0.5 - y));
  }
  return where(eq(target, -INFINITY), INFINITY, y);
}

}  // namespace

Tensor erfc(const Tensor& x) {
  static const SpecialFunction function(
      "erfc", [](const Expr& v, DType compute) { return erfc_formula(v, 1, compute); });
  return function(x);
}

Tensor erfcx(const Tensor& x) {
  static const SpecialFunction function("erfcx", [](const Expr& v, DType compute) {
    const Expr tail = scaled_tail(scalar::abs(v), compute);
    return scalar::where(scalar::lt(v, 0), 2 * gaussian(v, 1) - tail, tail);
  });
  return function(x);
}

Tensor erfinv(const Tensor& x) {
  static const SpecialFunction function("erfinv", [](const Expr& v, DType compute) {
    return scalar::sign(v) * inverse_log_erfc(scalar::log1p(-scalar::abs(v)), compute);
  });
  return function(x);
}

Tensor ndtr(const Tensor& x) {
  static const SpecialFunction function(
      "ndtr", [](const Expr& v, DType compute) { return erfc_formula(-v, 0.5, compute) * 0.5; });
  return function(x);
}

Tensor log_ndtr(const Tensor& x) {
  static const SpecialFunction function("log_ndtr", [](const Expr& v, DType compute) {
    const Expr half = scaled_tail(scalar::abs(v) / sqrt2, compute) * 0.5;
    return scalar::where(scalar::lt(v, 0), scalar::log(half) - v * 0.5 * v,
                         scalar::log1p(-half * gaussian(v, -0.5)));
  });
  return function(x);
}

Tensor ndtri(const Tensor& p) {
  static const SpecialFunction function("ndtri", [](const Expr& v, DType compute) {
    const Expr log_tails = scalar::log(2 * scalar::minimum(v, 1 - v));
    return scalar::sign(v - 0.5) * sqrt2 * inverse_log_erfc(log_tails, compute);
  });
  return function(p);
}

}  // namespace upslope
