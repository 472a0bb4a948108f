#include <cmath>
#include <numbers>

#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/real_function.h"
#include "ops/special/approximation.h"
#include "ops/special/functions.h"
#include "ops/special/numbers.h"

namespace upslope {
namespace {

using std::numbers::pi;

// Beyond 1e8, x * x may overflow, and acosh and asinh both equal log(2x) to within rounding.
Expr or_if_large(const Expr& size, const Expr& usual) {
  return scalar::where(scalar::lt(size, 1e8), usual, scalar::log(size) + std::numbers::ln2);
}

// The smaller coordinate is divided by the larger, so that the gradient is finite on both axes.
Expr angle_formula(const Expr& y, const Expr& x) {
  using namespace scalar;
  const Expr is_steep = lt(abs(x), abs(y));
  const Expr small = where(is_steep, x, y);
  const Expr large = where(is_steep, y, x);
  const Expr has_no_ratio = eq(large, 0) + eq(abs(small), INFINITY) * eq(abs(large), INFINITY);
  const Expr angle =
      atan(where(has_no_ratio, sign(small), small) / where(has_no_ratio, unit_sign(large), large));
  const Expr half_turn = unit_sign(y) * pi;
  return where(is_steep, half_turn * 0.5 - angle,
               where(lt(unit_sign(x), 0), angle + half_turn, angle));
}

// Operands beyond `limit`, or below its inverse, are scaled by a power of 2, which rounds nothing.
ProgramPtr hypot_program(double limit, double factor) {
  return make_program<2>("hypot", [=](const Expr& a, const Expr& b) {
    using namespace scalar;
    const Expr size = maximum(abs(a), abs(b));
    const Expr scale = where(lt(limit, size), 1 / factor, where(lt(size, 1 / limit), factor, 1));
    const Expr squares = (a * scale) * (a * scale) + (b * scale) * (b * scale);
    const Expr length = where(eq(size, 0), 0, sqrt(where(eq(size, 0), 1, squares)) / scale);
    return where(eq(abs(a), INFINITY) + eq(abs(b), INFINITY), INFINITY, length);
  });
}

}  // namespace

Tensor asin(const Tensor& x) {
  static const SpecialFunction function("asin", [](const Expr& v, DType) {
    return scalar::atan(v / scalar::sqrt((1 - v) * (1 + v)));
  });
  return function(x);
}

Tensor acos(const Tensor& x) {
  static const SpecialFunction function("acos", [](const Expr& v, DType) {
    return 2 * scalar::atan(scalar::sqrt((1 - v) / (1 + v)));
  });
  return function(x);
}

Tensor atan(const Tensor& x) { return real_function(program_of(ScalarOp::atan), {x}); }

Tensor asinh(const Tensor& x) {
  static const SpecialFunction function("asinh", [](const Expr& v, DType) {
    const Expr size = scalar::abs(v);
    return scalar::sign(v) *
           or_if_large(size, scalar::log1p(size + v * v / (1 + scalar::sqrt(1 + v * v))));
  });
  return function(x);
}

Tensor acosh(const Tensor& x) {
  static const SpecialFunction function("acosh", [](const Expr& v, DType) {
    return or_if_large(v, scalar::log1p(v - 1 + scalar::sqrt(v - 1) * scalar::sqrt(v + 1)));
  });
  return function(x);
}

Tensor atanh(const Tensor& x) {
  static const auto program = make_program<1>(
      "atanh", [](const Expr& v) { return (scalar::log1p(v) - scalar::log1p(-v)) * 0.5; });
  return real_function(program, {x});
}

Tensor atan2(const Tensor& y, const Tensor& x) {
  static const auto program = make_program<2>("atan2", angle_formula);
  return real_function(program, {y, x});
}

Tensor hypot(const Tensor& a, const Tensor& b) {
  static const auto for_float32 = hypot_program(0x1p40, 0x1p90);
  static const auto for_float64 = hypot_program(0x1p300, 0x1p700);
  return real_function(result_type(Tensors{a, b}) == DType::float64 ? for_float64 : for_float32,
                       {a, b});
}

// Near 0 it is Taylor's series, since the terms of the quotient's gradient would cancel.
Tensor sinc(const Tensor& x) {
  static const auto program = make_program<1>("sinc", [](const Expr& v) {
    using namespace scalar;
    std::vector<double> series{1};
    for (int k = 2; k <= 12; k += 2) series.push_back(-series.back() / (k * (k + 1)));
    const Expr is_small = lt(abs(v), 0.1);
    const Expr near = where(is_small, v * pi, 0);
    const Expr far = where(is_small, 1, v * pi);
    return where(is_small, polynomial(series, near * near), sin(far) / far);
  });
  return real_function(program, {x});
}

}  // namespace upslope
