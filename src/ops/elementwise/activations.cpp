#include <numbers>

#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Each lambda has a type of its own, and so a program of its own, made once.
template <typename Formula, typename... Rest>
Tensor activation(const char* name, const Formula& formula, const Tensor& x, const Rest&... rest) {
  static const ProgramPtr program = make_program<1 + sizeof...(Rest)>(name, formula);
  return elementwise(program, {x, rest...}, floating_type(result_type({&x, 1})));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which costs less and does not cancel for negative u.
Expr tanh_gelu_gate(const Expr& x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return scalar::sigmoid(x * (x * x * (0.044715 * kScale) + kScale));
}

}  // namespace

Tensor relu(const Tensor& x) { return elementwise(program_of(ScalarOp::relu), {x}, x.dtype()); }

Tensor sigmoid(const Tensor& x) {
  return elementwise(program_of(ScalarOp::sigmoid), {x}, floating_type(result_type({&x, 1})));
}

Tensor tanh(const Tensor& x) {
  return elementwise(program_of(ScalarOp::tanh), {x}, floating_type(result_type({&x, 1})));
}

Tensor leaky_relu(const Tensor& x, const Tensor& negative_slope) {
  const auto formula = [](const Expr& v, const Expr& slope) {
    return scalar::where(scalar::lt(0, v), v, v * slope);
  };
  return activation("leaky_relu", formula, x, negative_slope);
}

Tensor elu(const Tensor& x, const Tensor& alpha) {
  const auto formula = [](const Expr& v, const Expr& scale) {
    const Expr is_positive = scalar::lt(0, v);
    return scalar::where(is_positive, v, scalar::expm1(scalar::where(is_positive, 0, v)) * scale);
  };
  return activation("elu", formula, x, alpha);
}

Tensor silu(const Tensor& x) {
  return activation("silu", [](const Expr& v) { return scalar::silu(v); }, x);
}

Tensor gelu(const Tensor& x, bool tanh_approximation) {
  if (!tanh_approximation)
    return activation("gelu", [](const Expr& v) { return scalar::gelu(v); }, x);
  if (!is_recorded({&x, 1}))
    return activation("gelu", [](const Expr& v) { return v * tanh_gelu_gate(v); }, x);
  // From 30 on the gate is exactly 0 or 1. Far beyond, its gradient would be 0 times infinity.
  return activation(
      "gelu", [](const Expr& v) { return v * tanh_gelu_gate(scalar::clamp(v, -30, 30)); }, x);
}

Tensor softplus(const Tensor& x) {
  // Not relu and abs, whose corners would spoil the derivatives at 0.
  const auto formula = [](const Expr& v) {
    const Expr top = scalar::where(scalar::lt(0, v), v, 0);
    return top + scalar::log1p(scalar::exp(scalar::where(scalar::lt(0, v), -v, v)));
  };
  return activation("softplus", formula, x);
}

Tensor hardsigmoid(const Tensor& x) {
  static constexpr auto line = [](const Expr& v) { return v * (1.0 / 6) + 0.5; };
  if (!is_recorded({&x, 1}))
    return activation("hardsigmoid", [](const Expr& v) { return scalar::clamp(line(v), 0, 1); }, x);
  // Unlike clamp, it has no gradient at its corners.
  const auto formula = [](const Expr& v) {
    return scalar::where(scalar::le(3, scalar::abs(v)), scalar::lt(0, v), line(v));
  };
  return activation("hardsigmoid", formula, x);
}

Tensor hardswish(const Tensor& x) {
  return activation("hardswish", [](const Expr& v) { return scalar::hardswish(v); }, x);
}

}  // namespace upslope
