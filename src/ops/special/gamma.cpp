// The logarithm of the gamma function, and its derivatives.
#include <array>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "ops/special/approximation.h"
#include "ops/special/functions.h"

namespace upslope {
namespace {

using std::numbers::pi;

constexpr int kMaxOrder = 15;

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

// The sum over k >= 1 of B(2k) (2k + n - 1)! / (2k)! / z^(2k - 2), where B gives Bernoulli's
// numbers. It ends the asymptotic series of polygamma(n, z), and with n = -1 that of lgamma(z).
Expr bernoulli_series(int n, const Expr& z, DType compute) {
  constexpr std::array kBernoulli = {1.0 / 6,       -1.0 / 30,      1.0 / 42, -1.0 / 30,
                                     5.0 / 66,      -691.0 / 2730,  7.0 / 6,  -3617.0 / 510,
                                     43867.0 / 798, -174611.0 / 330};
  std::vector<double> terms(compute == DType::float64 ? kBernoulli.size() : 4);
  for (int k = 1; k <= std::ssize(terms); ++k)
    terms[k - 1] = kBernoulli.at(k - 1) * factorial(2 * k + n - 1) / factorial(2 * k);
  return polynomial(terms, 1 / (z * z));
}

// A small argument is moved to within 1/2 of 2, by gamma(x + 1) = x gamma(x). That keeps the
// relative precision at the zeros, 1 and 2. A large one takes Stirling's series, and a negative one
// is reflected.
Expr lgamma_formula(const Expr& x, DType compute) {
  using namespace scalar;
  constexpr int kLargestMoved = 8;
  const Expr size = abs(x);
  const Expr whole = round(size);
  const Expr rest = size - whole;
  const auto slope_from_2 = [](long double t) { return std::lgamma(2 + t) / t; };
  const Expr near_2 = rest * fitted(slope_from_2, -0.5, 0.5, rest, compute);
  Expr steps = where(lt(whole, 2), where(eq(whole, 0), size * (size + 1), size), 1);
  for (int k = 1; k + 2 <= kLargestMoved; ++k) steps = steps * where(le(k + 2, whole), size - k, 1);
  const Expr moved = near_2 + where(lt(whole, 2), -1, 1) * log(steps);
  const Expr stirling = (size - 0.5) * (log(size) - 1) + (std::log(2 * pi) - 1) / 2 +
                        bernoulli_series(-1, size, compute) / size;
  const Expr of_size = where(le(whole, kLargestMoved), moved, stirling);
  const Expr reflected = -log(abs(sin(rest * pi)) / pi) - (log(size) + of_size);
  return where(lt(x, 0), where(eq(size, INFINITY), INFINITY, reflected), of_size);
}

// Derivative n of pi cot(pi x), which is a polynomial in the cotangent.
Expr cotangent_derivative(int n, const Expr& x) {
  std::vector<double> powers{0, pi};
  for (int step = 0; step < n; ++step) {
    std::vector<double> next(powers.size() + 1);
    for (int k = 1; k < std::ssize(powers); ++k) {
      next[k - 1] -= pi * k * powers[k];
      next[k + 1] -= pi * k * powers[k];
    }
    powers = next;
  }
  const Expr angle = (x - scalar::round(x)) * pi;
  return polynomial(powers, scalar::cos(angle) / scalar::sin(angle));
}

// The argument is stepped up until the asymptotic series holds. A negative one is reflected.
Expr polygamma_formula(int n, const Expr& x, DType compute) {
  using namespace scalar;
  const auto pole = [n](const Expr& z) {
    return n > 1 ? pow(z, -1 - n) : 1 / (n == 0 ? z : z * z);
  };
  const int steps = compute == DType::float64 ? 12 : 5;
  const Expr start = where(lt(x, 0), 1 - x, x);
  const Expr z = start + steps;
  Expr poles = pole(z) * (0.5 + bernoulli_series(n, z, compute) / (z * factorial(n)));
  for (int k = steps - 1; k >= 0; --k) poles = poles + pole(k == 0 ? start : start + k);
  const Expr total = poles * factorial(n) + (n == 0 ? -log(z) : factorial(n - 1) * pow(z, -n));
  const Expr reflected = -total - cotangent_derivative(n, x);
  return where(lt(x, 0), n == 0 ? where(eq(x, round(x)), NAN, reflected) : reflected,
               n % 2 == 0 ? -total : total);
}

}  // namespace

Tensor lgamma(const Tensor& x) {
  static const SpecialFunction function(
      "lgamma", [](const Expr& v, DType compute) { return lgamma_formula(v, compute); });
  return function(x);
}

Tensor digamma(const Tensor& x) { return polygamma(0, x); }

Tensor polygamma(int64_t n, const Tensor& x) {
  static const auto functions = [] {
    std::vector<SpecialFunction> all;
    for (int order = 0; order <= kMaxOrder; ++order) {
      all.emplace_back(
          "polygamma",
          [order](const Expr& v, DType compute) { return polygamma_formula(order, v, compute); },
          order);
    }
    return all;
  }();
  if (n < 0 || n > kMaxOrder) fail("polygamma: n must be from 0 to {}, not {}", kMaxOrder, n);
  return functions[n](x);
}

}  // namespace upslope
