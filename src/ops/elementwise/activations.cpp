#include "ops/elementwise/activations.h"

#include <numbers>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/selection.h"
#include "ops/movement/rearrange.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Runs a formula as one program. Each lambda has its own type, so each gets its own static program.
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

// Written with `where`, because relu and abs have a gradient of 0 at 0, where this one's is 1/2.
Expr softplus_of(const Expr& x) {
  const Expr is_negative = scalar::lt(x, 0);
  return scalar::where(is_negative, 0, x) +
         scalar::log1p(scalar::exp(scalar::where(is_negative, x, x * -1)));
}

Expr leaky_relu_of(const Expr& x, const Expr& slope) {
  return scalar::where(scalar::lt(0, x), x, x * slope);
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
  static const auto program = make_program<2>("leaky_relu", leaky_relu_of);
  return elementwise(program, {x, negative_slope}, floating_type(result_type({&x, 1})));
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
  // Beyond 30 the gate is exactly 0 or 1 anyway. Without the clamp, a huge input would give the
  // gradient 0 times infinity.
  return activation(
      "gelu", [](const Expr& v) { return v * tanh_gelu_gate(scalar::clamp(v, -30, 30)); }, x);
}

Tensor softplus(const Tensor& x) {
  return activation("softplus", [](const Expr& v) { return softplus_of(v); }, x);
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

Tensor mish(const Tensor& x) {
  return activation("mish", [](const Expr& v) { return v * scalar::tanh(softplus_of(v)); }, x);
}

Tensor logsigmoid(const Tensor& x) {
  return activation("logsigmoid", [](const Expr& v) { return -softplus_of(-v); }, x);
}

Tensor hardtanh(const Tensor& x, const Tensor& low, const Tensor& high) {
  if (low.item() > high.item())
    fail("hardtanh: min_val {} is above max_val {}", low.item(), high.item());
  if (!is_recorded({&x, 1})) return checked_clamp(x, low, high);
  // Unlike clamp, it has no gradient at its corners. `fixed` is x without its history.
  static const auto program = make_program<4>(
      "hardtanh", [](const Expr& v, const Expr& fixed, const Expr& least, const Expr& most) {
        const Expr clamped = scalar::clamp(fixed, least, most);
        return scalar::where(scalar::lt(least, v), scalar::where(scalar::lt(v, most), v, clamped),
                             clamped);
      });
  return elementwise(program, {x, x.detach(), low, high}, result_type(Tensors{x, low, high}));
}

Tensor relu6(const Tensor& x) { return hardtanh(x, 0, 6); }

Tensor glu(const Tensor& x, int64_t axis) {
  const Dim size = x.dim(wrap_axis("glu", axis, x.rank()));
  if (size.is_number() && size.number() % 2 != 0)
    fail("glu: axis {} has {} elements, and must have an even number", axis, size);
  const std::vector<Tensor> halves = chunk(x, 2, axis);
  return halves[0] * sigmoid(halves[1]);
}

Tensor broadcast_prelu(const Tensor& x, const Tensor& slopes) {
  static const auto program = make_program<2>("prelu", leaky_relu_of);
  return elementwise(program, {x, slopes}, result_type(Tensors{x, slopes}));
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const Dim channels = x.rank() == 0 ? 1 : x.dim(x.rank() > 1 ? 1 : 0);
  const Dim count = product(weight.shape());
  if (channels.is_number() && count != 1 && count != channels)
    fail("prelu: there are {} slopes for {} channel(s)", count, channels);
  Shape shape(x.rank() > 1 ? x.rank() - 1 : x.rank(), 1);
  if (!shape.empty()) shape[0] = count;
  return broadcast_prelu(x, reshape(weight, shape));
}

}  // namespace upslope
