#include "ops/special/approximation.h"

#include <cmath>
#include <numbers>

#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"

namespace upslope {
namespace {

using Series = std::vector<long double>;

// The coefficients of the series that meets f at 64 Chebyshev nodes of [-1, 1].
Series chebyshev_series(FunctionRef<long double(long double)> f) {
  constexpr int kNodes = 64;
  Series series(kNodes);
  for (int node = 0; node < kNodes; ++node) {
    const long double angle = std::numbers::pi_v<long double> * (node + 0.5L) / kNodes;
    const long double share = 2 * f(std::cos(angle)) / kNodes;
    for (int k = 0; k < kNodes; ++k) series[k] += share * std::cos(k * angle);
  }
  series[0] /= 2;
  return series;
}

// Expands the series into powers, by T[k + 1] = 2 x T[k] - T[k - 1].
std::vector<double> powers_of(const Series& series) {
  Series powers(series.size());
  Series current(series.size() + 1);
  Series previous(series.size() + 1);
  current[0] = previous[1] = 1;  // T[-1] is T[1]
  for (const long double coefficient : series) {
    for (size_t i = 0; i < powers.size(); ++i) {
      powers[i] += coefficient * current[i];
      previous[i] = (i > 0 ? 2 * current[i - 1] : 0) - previous[i];
    }
    std::swap(current, previous);
  }
  return {powers.begin(), powers.end()};
}

}  // namespace

const Op kSpecialFunctionOp{
    .name = "special_function",
    .body = [](TensorSpan inputs, const Attrs& attrs) -> Tensors {
      // Detached, so that an in-place operator cannot put its target in the place of the result.
      return {
          elementwise(attrs.get<ProgramPtr>("program"), {inputs[0].detach()}, inputs[0].dtype())};
    },
};

SpecialFunction::SpecialFunction(const std::string& name, Formula formula, int64_t order)
    : for_float32_(make_program(name, 1, formula(Expr::input(0), DType::float32))),
      for_float64_(make_program(name, 1, formula(Expr::input(0), DType::float64))),
      order_(order) {}

Tensor SpecialFunction::operator()(const Tensor& x) const {
  const DType dtype = floating_type(result_type({&x, 1}));
  const ProgramPtr& program = dtype == DType::float64 ? for_float64_ : for_float32_;
  if (!is_recorded({&x, 1})) return elementwise(program, {x}, dtype);
  return call_one(kSpecialFunctionOp, {x}, {{"program", program}, {"order", order_}});
}

Expr polynomial(const std::vector<double>& coefficients, const Expr& x) {
  Expr total = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) total = total * x + coefficients[i];
  return total;
}

Expr fitted(FunctionRef<long double(long double)> exact, double low, double high, const Expr& x,
            DType compute) {
  const double radius = (high - low) / 2;
  const double middle = low + radius;
  Series series = chebyshev_series([&](long double t) { return exact(middle + radius * t); });
  const long double negligible =
      std::abs(series[0]) * (compute == DType::float64 ? 0x1p-54 : 0x1p-25);
  while (std::abs(series.back()) < negligible) series.pop_back();
  return polynomial(powers_of(series), x * (1 / radius) - middle / radius);
}

}  // namespace upslope
