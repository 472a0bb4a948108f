#include "ops/special/numbers.h"

#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/real_function.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

double highest_finite(DType dtype) {
  if (dtype == DType::float16) return 0x1.ffcp15;
  if (dtype == DType::bfloat16) return 0x1.fep127;
  if (dtype == DType::float32) return std::numeric_limits<float>::max();
  return std::numeric_limits<double>::max();
}

Expr log_odds(const Expr& p) { return scalar::log(p / (1 - p)); }

// A shift is a multiplication or division by a power of 2, done in two halves for 64 bits because
// 2^63 does not fit in int64.
Tensor shifted(const char* op, decltype(&mul) step, const Tensor& x, const Tensor& given) {
  const DType dtype = result_type(Tensors{x, given});
  if (!is_integer(dtype)) fail("{}: needs integers, not {}", op, dtype);
  const auto width = static_cast<int64_t>(8 * item_size(dtype));
  const Tensor asked = cast(given, DType::int64);
  const Tensor bits = where(lt(asked, 0), width, minimum(asked, width));
  const DType compute = compute_type(dtype);
  const Tensor powers = pow(2, arange(33, compute));
  const auto shift = [&](const Tensor& value, const Tensor& by) {
    return step(cast(value, compute), index_select(powers, 0, by));
  };
  if (width < 64) return cast(shift(x, bits), dtype);
  const Tensor half = floor_divide(bits, 2);
  return shift(shift(x, half), bits - half);
}

}  // namespace

Expr unit_sign(const Expr& x) {
  return scalar::where(scalar::lt(x, 0) + scalar::lt(1 / x, 0), -1, 1);
}

Tensor exp2(const Tensor& x) {
  static const auto program =
      make_program<1>("exp2", [](const Expr& v) { return scalar::pow(2, v); });
  return real_function(program, {x});
}

Tensor logit(const Tensor& p, std::optional<double> eps) {
  static const auto plain = make_program<1>("logit", log_odds);
  static const auto limited = make_program<2>("logit", [](const Expr& v, const Expr& low) {
    return log_odds(scalar::clamp(v, low, 1 - low));
  });
  return eps ? real_function(limited, {p, *eps}) : real_function(plain, {p});
}

// As in xlogy(), y is replaced where 0 would meet a logarithm that is not finite.
Tensor xlog1py(const Tensor& a, const Tensor& b) {
  static const auto program = make_program<2>("xlog1py", [](const Expr& x, const Expr& y) {
    const Expr has_no_log = scalar::le(y, -1) + scalar::eq(y, INFINITY);
    return x * scalar::log1p(scalar::where(scalar::eq(x, 0) * has_no_log, 0, y));
  });
  return real_function(program, {a, b});
}

// It starts from the nearer end, so that both are met exactly.
Tensor lerp(const Tensor& start, const Tensor& end, const Tensor& weight) {
  static const auto program = make_program<3>("lerp", [](const Expr& a, const Expr& b,
                                                         const Expr& w) {
    const Expr is_near_start = scalar::lt(w, 0.5);
    return scalar::where(is_near_start, a, b) + scalar::where(is_near_start, w, w - 1) * (b - a);
  });
  return real_function(program, {start, end, weight});
}

Tensor frac(const Tensor& x) {
  static const auto program =
      make_program<1>("frac", [](const Expr& v) { return v - scalar::trunc(v); });
  return elementwise(program, {x}, x.dtype());
}

// Only a positive power of 10 is exact, so one of `up` and `down` is such a power, and the other 1.
// A number that would overflow has no digits to lose.
Tensor round_to_decimals(const Tensor& x, int64_t decimals) {
  static const auto program =
      make_program<3>("round", [](const Expr& v, const Expr& up, const Expr& down) {
        const Expr whole = scalar::round(v * up / down);
        return scalar::where(scalar::lt(scalar::abs(whole), INFINITY),
                             scalar::where(scalar::eq(whole, 0), whole, whole * down / up), v);
      });
  if (decimals == 0 || (decimals > 0 && !is_floating(x.dtype()))) return round(x);
  if (!is_floating(x.dtype())) fail("round: negative decimals need floats, not {}", x.dtype());
  const double power = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return elementwise(program, {x, decimals > 0 ? power : 1.0, decimals > 0 ? 1.0 : power},
                     x.dtype());
}

Tensor signbit(const Tensor& x) {
  static const auto program =
      make_program<1>("signbit", [](const Expr& v) { return scalar::lt(unit_sign(v), 0); });
  return elementwise(program, {&x, 1}, compute_type(floating_type(x.dtype())), DType::boolean);
}

Tensor copysign(const Tensor& a, const Tensor& b) {
  static const auto program = make_program<2>(
      "copysign", [](const Expr& x, const Expr& y) { return scalar::abs(x) * unit_sign(y); });
  return real_function(program, {a, b});
}

Tensor heaviside(const Tensor& x, const Tensor& values) {
  static const auto program = make_program<2>("heaviside", [](const Expr& v, const Expr& at_zero) {
    return scalar::where(scalar::eq(v, 0), at_zero, scalar::lt(0, v));
  });
  return elementwise(program, {x, values}, result_type(Tensors{x, values}));
}

Tensor fmax(const Tensor& a, const Tensor& b) {
  static const auto program = make_program<2>("fmax", [](const Expr& x, const Expr& y) {
    return scalar::where(scalar::le(y, x) + scalar::ne(y, y), x, y);
  });
  return elementwise(program, {a, b}, result_type(Tensors{a, b}));
}

Tensor fmin(const Tensor& a, const Tensor& b) {
  static const auto program = make_program<2>("fmin", [](const Expr& x, const Expr& y) {
    return scalar::where(scalar::le(x, y) + scalar::ne(y, y), x, y);
  });
  return elementwise(program, {a, b}, result_type(Tensors{a, b}));
}

Tensor isposinf(const Tensor& x) { return eq(x, INFINITY); }
Tensor isneginf(const Tensor& x) { return eq(x, -INFINITY); }

Tensor nan_to_num(const Tensor& x, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  static const auto program = make_program<4>(
      "nan_to_num", [](const Expr& v, const Expr& for_nan, const Expr& high, const Expr& low) {
        using namespace scalar;
        return where(lt(abs(v), INFINITY), v, where(ne(v, v), for_nan, where(lt(v, 0), low, high)));
      });
  if (!is_floating(x.dtype())) return clone(x);
  const double highest = highest_finite(x.dtype());
  return elementwise(program,
                     {x, nan.value_or(0), posinf.value_or(highest), neginf.value_or(-highest)},
                     x.dtype());
}

Tensor bitwise_left_shift(const Tensor& x, const Tensor& bits) {
  return shifted("bitwise_left_shift", mul, x, bits);
}

Tensor bitwise_right_shift(const Tensor& x, const Tensor& bits) {
  return shifted("bitwise_right_shift", floor_divide, x, bits);
}

}  // namespace upslope
