#include "ops/elementwise/formulas.h"

#include <cmath>

#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool is_16_bit_float(const Tensor& x) {
  return is_floating(x.dtype()) && item_size(x.dtype()) == 2;
}

// The quotient of two logarithms may miss a whole number, so it is corrected at the powers of the
// base. Only a quotient within a few units of one is tested, since pow is quick where it has
// nothing to do.
Expr exact_logarithm(const Expr& x, int base, bool needs_gradient) {
  using namespace scalar;
  const Expr quotient = log(x) / std::log(base);
  const Expr whole = round(quotient);
  const Expr error = whole - quotient;
  const Expr is_power = eq(pow(base, where(eq(error * 0.125 + whole, whole), whole, 0)), x);
  if (!needs_gradient) return where(is_power, whole, quotient);
  // `round` leaves the error as it is, and takes away its gradient.
  return quotient + where(is_power, round(error * 0x1p60) * 0x1p-60, 0);
}

template <int Base>
Tensor logarithm(const Tensor& x) {
  constexpr const char* kName = Base == 2 ? "log2" : "log10";
  static const auto plain = make_program(kName, 1, exact_logarithm(Expr::input(0), Base, false));
  static const auto recorded = make_program(kName, 1, exact_logarithm(Expr::input(0), Base, true));
  return elementwise(is_recorded({&x, 1}) ? recorded : plain, {x}, floating_type(x.dtype()));
}

template <ScalarOp Op>
Tensor with_scaled_term(const Tensor& a, const Tensor& b, const Tensor& alpha) {
  static const auto program = make_program<3>(
      std::string(info(Op).name),
      [](const Expr& x, const Expr& y, const Expr& factor) { return Expr(Op, {x, y * factor}); });
  return elementwise(program, {a, b, alpha}, result_type(Tensors{a, b, alpha}));
}

// One program, because a product of float16 numbers may overflow where the whole does not.
template <ScalarOp Op>
Tensor add_product(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& value) {
  static const auto program =
      make_program<4>(Op == ScalarOp::mul ? "addcmul" : "addcdiv",
                      [](const Expr& base, const Expr& left, const Expr& right,
                         const Expr& factor) { return base + Expr(Op, {factor * left, right}); });
  const Tensors operands{x, a, b, value.defined() ? value : Tensor(true)};  // true widens no type
  const DType promoted = result_type(operands);
  const DType dtype = Op == ScalarOp::div ? floating_type(promoted) : promoted;
  return elementwise(program, operands, compute_type(dtype), dtype);
}

}  // namespace

Tensor log2(const Tensor& x) { return logarithm<2>(x); }
Tensor log10(const Tensor& x) { return logarithm<10>(x); }

Tensor tan(const Tensor& x) {
  static const auto program =
      make_program<1>("tan", [](const Expr& v) { return scalar::sin(v) / scalar::cos(v); });
  return elementwise(program, {x}, floating_type(x.dtype()));
}

Tensor sinh(const Tensor& x) {
  static const auto program = make_program<1>(
      "sinh", [](const Expr& v) { return (scalar::expm1(v) - scalar::expm1(-v)) * 0.5; });
  return elementwise(program, {x}, floating_type(x.dtype()));
}

// It is 1 + t^2 / (2 t + 2) for t = expm1 |x|, since near 0 the gradients of two exponentials would
// cancel. |x| is written with `where`, because abs has no second derivative at 0.
Tensor cosh(const Tensor& x) {
  static const auto program = make_program<1>("cosh", [](const Expr& v) {
    const Expr t = scalar::expm1(scalar::where(scalar::lt(0, v), v, v * -1));
    return t * scalar::where(scalar::lt(t, 0x1p60), 0.5 * (t / (t + 1)), 0.5) + 1;
  });
  return elementwise(program, {x}, floating_type(x.dtype()));
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& value) {
  return add_product<ScalarOp::mul>(x, a, b, value);
}

Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& value) {
  return add_product<ScalarOp::div>(x, a, b, value);
}

Tensor add_scaled(const Tensor& a, const Tensor& b, const Tensor& alpha) {
  return with_scaled_term<ScalarOp::add>(a, b, alpha);
}

Tensor sub_scaled(const Tensor& a, const Tensor& b, const Tensor& alpha) {
  return with_scaled_term<ScalarOp::sub>(a, b, alpha);
}

Tensor trunc_divide(const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(Tensors{a, b});
  // In one step, so that the gradient is 0 even where the quotient's is infinite.
  static const auto truncated =
      make_program<2>("div", [](const Expr& x, const Expr& y) { return scalar::trunc(x / y); });
  return elementwise(is_floating(dtype) ? truncated : program_of(ScalarOp::div), {a, b}, dtype);
}

Tensor widen_half(const Tensor& x) { return is_16_bit_float(x) ? cast(x, DType::float32) : x; }

Tensor round_to_half(const Tensor& result, const Tensor& input, const Tensor& other) {
  const bool is_mixed = other.defined() && other.rank() > 0 && is_floating(other.dtype()) &&
                        other.dtype() != input.dtype();
  return is_16_bit_float(input) && !is_mixed ? cast(result, input.dtype()) : result;
}

}  // namespace upslope
