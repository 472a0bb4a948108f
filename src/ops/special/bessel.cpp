// The modified Bessel functions of the first kind, of orders 0 and 1.
#include <cmath>
#include <numbers>

#include "ops/special/approximation.h"
#include "ops/special/functions.h"

namespace upslope {
namespace {

// exp(-x) I(x) is the mean of exp(x (cos t - 1)) cos(order t) over half a turn. The midpoint rule
// converges geometrically on it, once its steps resolve the peak.
long double exact_scaled_bessel(int order, long double x) {
  const int steps = 32 + static_cast<int>(8 * std::sqrt(x));
  long double total = 0;
  for (int step = 0; step < steps; ++step) {
    const long double t = std::numbers::pi_v<long double> * (step + 0.5L) / steps;
    total += std::exp(-2 * x * std::sin(t / 2) * std::sin(t / 2)) * std::cos(order * t);
  }
  return total / steps;
}

// Taylor's series near 0, and beyond that a fit in 1 / x.
Expr bessel_formula(int order, bool is_scaled, const Expr& x, DType compute) {
  using namespace scalar;
  constexpr double kNear = 8;
  std::vector<double> series{order == 0 ? 1 : 0.5};
  for (int k = 1; k < (compute == DType::float64 ? 22 : 14); ++k)
    series.push_back(series.back() / (4 * k * (k + order)));
  const Expr size = abs(x);
  const Expr near = polynomial(series, x * x) * (order == 0 ? 1 : size);
  const auto flattened = [order](long double r) {
    return exact_scaled_bessel(order, 1 / r) / std::sqrt(r);
  };
  const Expr far = fitted(flattened, 0, 1 / kNear, 1 / size, compute) / sqrt(size);
  const Expr value = is_scaled ? where(le(size, kNear), near * exp(-size), far)
                               : where(le(size, kNear), near, far * exp(size));
  return order == 0 ? value : value * sign(x);
}

template <int Order, bool IsScaled>
Tensor bessel(const char* name, const Tensor& x) {
  static const SpecialFunction function(name, [](const Expr& v, DType compute) {
    return bessel_formula(Order, IsScaled, v, compute);
  });
  return function(x);
}

}  // namespace

Tensor i0(const Tensor& x) { return bessel<0, false>("i0", x); }
Tensor i1(const Tensor& x) { return bessel<1, false>("i1", x); }
Tensor i0e(const Tensor& x) { return bessel<0, true>("i0e", x); }
Tensor i1e(const Tensor& x) { return bessel<1, true>("i1e", x); }

}  // namespace upslope
