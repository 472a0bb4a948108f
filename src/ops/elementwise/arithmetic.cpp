#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/real_function.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The helpers differ in the result's type. Here it is the inputs' promoted type.
Tensor promoting(ScalarOp op, TensorList inputs) {
  return elementwise(program_of(op), inputs, result_type(inputs));
}

// The same, but bools are refused.
Tensor numeric(ScalarOp op, TensorList inputs) {
  const DType dtype = result_type(inputs);
  if (dtype == DType::boolean) {
    fail("{}: is not defined on bool; use logical operators, or cast first", info(op).name);
  }
  return elementwise(program_of(op), inputs, dtype);
}

// Integers give float32.
Tensor floating(ScalarOp op, TensorList inputs) { return real_function(program_of(op), inputs); }

Tensor rounding(ScalarOp op, const Tensor& x) {
  return is_floating(x.dtype()) ? floating(op, {x}) : clone(x);
}

Tensor predicate(const ProgramPtr& program, Tensors inputs) {
  const DType dtype = result_type(inputs);
  if (is_floating(dtype) && item_size(dtype) == 2) {  // float16(0.1) must equal 0.1
    for (Tensor& input : inputs) input = cast(input, dtype);
  }
  return elementwise(program, inputs, compute_type(dtype), DType::boolean);
}

template <ScalarOp Op>
Tensor logical(const Tensor& a, const Tensor& b) {
  static const auto of_integers = make_program<2>(
      std::string(info(Op).name),
      [](const Expr& x, const Expr& y) { return Expr(Op, {scalar::ne(x, 0), scalar::ne(y, 0)}); });
  if (is_integer(a.dtype()) && is_integer(b.dtype()))
    return elementwise(of_integers, {a, b}, DType::boolean);
  return promoting(Op, {cast(a, DType::boolean), cast(b, DType::boolean)});
}

}  // namespace

Tensor neg(const Tensor& x) { return numeric(ScalarOp::neg, {x}); }
Tensor abs(const Tensor& x) { return promoting(ScalarOp::abs, {x}); }
Tensor sign(const Tensor& x) { return promoting(ScalarOp::sign, {x}); }
Tensor floor(const Tensor& x) { return rounding(ScalarOp::floor, x); }
Tensor ceil(const Tensor& x) { return rounding(ScalarOp::ceil, x); }
Tensor round(const Tensor& x) { return rounding(ScalarOp::round, x); }
Tensor trunc(const Tensor& x) { return rounding(ScalarOp::trunc, x); }
Tensor sqrt(const Tensor& x) { return floating(ScalarOp::sqrt, {x}); }
Tensor exp(const Tensor& x) { return floating(ScalarOp::exp, {x}); }
Tensor expm1(const Tensor& x) { return floating(ScalarOp::expm1, {x}); }
Tensor log(const Tensor& x) { return floating(ScalarOp::log, {x}); }
Tensor log1p(const Tensor& x) { return floating(ScalarOp::log1p, {x}); }
Tensor sin(const Tensor& x) { return floating(ScalarOp::sin, {x}); }
Tensor cos(const Tensor& x) { return floating(ScalarOp::cos, {x}); }
Tensor erf(const Tensor& x) { return floating(ScalarOp::erf, {x}); }

Tensor square(const Tensor& x) {
  static const auto program = make_program<1>("square", [](const Expr& v) { return v * v; });
  return elementwise(program, {x}, result_type({&x, 1}));
}

const ProgramPtr& reciprocal_program() {
  static const auto program = make_program<1>("reciprocal", [](const Expr& v) { return 1 / v; });
  return program;
}

const ProgramPtr& rsqrt_program() {
  static const auto program =
      make_program<1>("rsqrt", [](const Expr& v) { return 1 / scalar::sqrt(v); });
  return program;
}

Tensor reciprocal(const Tensor& x) { return real_function(reciprocal_program(), {x}); }
Tensor rsqrt(const Tensor& x) { return real_function(rsqrt_program(), {x}); }

Tensor add(const Tensor& a, const Tensor& b) { return promoting(ScalarOp::add, {a, b}); }
Tensor sub(const Tensor& a, const Tensor& b) { return numeric(ScalarOp::sub, {a, b}); }
Tensor mul(const Tensor& a, const Tensor& b) { return promoting(ScalarOp::mul, {a, b}); }
Tensor div(const Tensor& a, const Tensor& b) { return floating(ScalarOp::div, {a, b}); }
Tensor floor_divide(const Tensor& a, const Tensor& b) {
  return numeric(ScalarOp::floor_divide, {a, b});
}
Tensor remainder(const Tensor& a, const Tensor& b) { return numeric(ScalarOp::remainder, {a, b}); }
Tensor fmod(const Tensor& a, const Tensor& b) { return numeric(ScalarOp::fmod, {a, b}); }
Tensor minimum(const Tensor& a, const Tensor& b) { return promoting(ScalarOp::minimum, {a, b}); }
Tensor maximum(const Tensor& a, const Tensor& b) { return promoting(ScalarOp::maximum, {a, b}); }

Tensor logaddexp(const Tensor& a, const Tensor& b) {
  // max + log1p(exp(min - max)), with care that equal infinities do not give inf - inf. It is
  // written with `where`, because maximum and abs would give wrong derivatives at a tie.
  static const auto program = make_program<2>("logaddexp", [](const Expr& x, const Expr& y) {
    const Expr x_is_less = scalar::lt(x, y);
    const Expr top = scalar::where(x_is_less, y, x);
    const Expr rest = scalar::where(x_is_less, x, y);
    const Expr difference = rest - top;
    const Expr at_a_tie = scalar::where(scalar::eq(difference, 0), difference, -kInfinity);
    const Expr gap = scalar::where(scalar::eq(x, y), at_a_tie, difference);
    // Two impossible events have no gradient.
    return scalar::where(scalar::eq(top, -kInfinity), -kInfinity, top) +
           scalar::log1p(scalar::exp(gap));
  });
  return real_function(program, {a, b});
}

Tensor xlogy(const Tensor& a, const Tensor& b) {
  // Where 0 would meet a logarithm that is not finite, y becomes 1. Replacing the product instead
  // would leave NaN in the gradient.
  static const auto program = make_program<2>("xlogy", [](const Expr& x, const Expr& y) {
    const Expr has_no_log = scalar::le(y, 0) + scalar::eq(y, kInfinity);
    return x * scalar::log(scalar::where(scalar::eq(x, 0) * has_no_log, 1, y));
  });
  return real_function(program, {a, b});
}

Tensor pow(const Tensor& base, const Tensor& exponent) {
  static const auto squared = make_program<1>("pow", [](const Expr& v) { return v * v; });
  static const auto cubed = make_program<1>("pow", [](const Expr& v) { return v * v * v; });
  const TensorList inputs{base, exponent};
  const DType dtype = result_type(inputs);
  if (exponent.impl().is_number && !is_traced(exponent)) {
    const double power = exponent.item();
    if (power == 2 || power == 3) return elementwise(power == 2 ? squared : cubed, {base}, dtype);
    if (power < 0 && !is_floating(dtype)) {
      fail("pow: cannot raise integers to the negative power {}; cast them to a float first",
           power);
    }
  }
  return numeric(ScalarOp::pow, inputs);
}

Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  static const auto from_below = make_program<2>(
      "clamp", [](const Expr& v, const Expr& bound) { return scalar::clamp(v, bound, kInfinity); });
  static const auto from_above = make_program<2>("clamp", [](const Expr& v, const Expr& bound) {
    return scalar::clamp(v, -kInfinity, bound);
  });
  if (low.defined() && high.defined()) return promoting(ScalarOp::clamp, {x, low, high});
  if (!low.defined() && !high.defined()) fail("clamp: needs a minimum, a maximum or both");
  const TensorList inputs{x, low.defined() ? low : high};
  const DType dtype = result_type(inputs);
  if (!is_floating(dtype)) return low.defined() ? maximum(x, low) : minimum(x, high);
  return elementwise(low.defined() ? from_below : from_above, inputs, dtype);
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  if (condition.dtype() != DType::boolean && condition.dtype() != DType::uint8) {
    fail("where: the condition must be bool or uint8, not {}; compare it with 0 first",
         condition.dtype());
  }
  return elementwise(program_of(ScalarOp::where), {condition, a, b}, result_type(Tensors{a, b}));
}

Tensor eq(const Tensor& a, const Tensor& b) { return predicate(program_of(ScalarOp::eq), {a, b}); }
Tensor ne(const Tensor& a, const Tensor& b) { return predicate(program_of(ScalarOp::ne), {a, b}); }
Tensor lt(const Tensor& a, const Tensor& b) { return predicate(program_of(ScalarOp::lt), {a, b}); }
Tensor le(const Tensor& a, const Tensor& b) { return predicate(program_of(ScalarOp::le), {a, b}); }
Tensor gt(const Tensor& a, const Tensor& b) { return lt(b, a); }
Tensor ge(const Tensor& a, const Tensor& b) { return le(b, a); }
Tensor isnan(const Tensor& x) { return ne(x, x); }

Tensor isinf(const Tensor& x) { return eq(abs(cast(x, floating_type(x.dtype()))), kInfinity); }
Tensor isfinite(const Tensor& x) { return lt(abs(cast(x, floating_type(x.dtype()))), kInfinity); }

Tensor logical_not(const Tensor& x) { return eq(x, false); }
Tensor logical_and(const Tensor& a, const Tensor& b) {
  return logical<ScalarOp::bitwise_and>(a, b);
}
Tensor logical_or(const Tensor& a, const Tensor& b) { return logical<ScalarOp::bitwise_or>(a, b); }
Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return logical<ScalarOp::bitwise_xor>(a, b);
}

Tensor bitwise_not(const Tensor& x) {
  return x.dtype() == DType::boolean ? logical_not(x) : bitwise_xor(x, -1);
}
Tensor bitwise_and(const Tensor& a, const Tensor& b) {
  return promoting(ScalarOp::bitwise_and, {a, b});
}
Tensor bitwise_or(const Tensor& a, const Tensor& b) {
  return promoting(ScalarOp::bitwise_or, {a, b});
}
Tensor bitwise_xor(const Tensor& a, const Tensor& b) {
  return promoting(ScalarOp::bitwise_xor, {a, b});
}

}  // namespace upslope
