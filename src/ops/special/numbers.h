// Elementwise operators on the signs, digits and bits of numbers, and small formulas. Each `///`
// comment is that operator's docstring.
#pragma once

#include <optional>

#include "ops/dispatch/call.h"

namespace upslope {

/// Two to the power of each element.
Tensor exp2(const Tensor& x);
/// The inverse of `sigmoid`: `log(p / (1 - p))` for each element p.
///
/// If `eps` is given, p is first limited to the range from `eps` to `1 - eps`.
Tensor logit(const Tensor& p, std::optional<double> eps);
/// `a * log1p(b)` for each pair of elements a and b, but 0 where a is 0, unless b is NaN.
Tensor xlog1py(const Tensor& a, const Tensor& b);
/// Linear interpolation: `input + weight * (end - input)`. A weight of 1 gives `end` exactly.
Tensor lerp(const Tensor& start, const Tensor& end, const Tensor& weight);

/// What `trunc` leaves over: the fractional part of each element, with its sign.
Tensor frac(const Tensor& x);
// round() to a multiple of 10 to the power -decimals.
Tensor round_to_decimals(const Tensor& x, int64_t decimals);

/// Whether each element is negative or -0.0, as bools. NaN is not.
Tensor signbit(const Tensor& x);
/// The magnitudes of the first tensor with the signs of the second, in which -0.0 is negative.
Tensor copysign(const Tensor& a, const Tensor& b);
/// The step function: 0 for each negative element, 1 for each positive one, and `values` at 0.
Tensor heaviside(const Tensor& x, const Tensor& values);

/// The larger of two tensors at each position. It is NaN only if both are.
Tensor fmax(const Tensor& a, const Tensor& b);
/// The smaller of two tensors at each position. It is NaN only if both are.
Tensor fmin(const Tensor& a, const Tensor& b);
/// Whether each element is inf, as bools.
Tensor isposinf(const Tensor& x);
/// Whether each element is -inf, as bools.
Tensor isneginf(const Tensor& x);
/// The input with `nan` for each NaN, `posinf` for each inf and `neginf` for each -inf.
///
/// By default those are 0, and the highest and the lowest finite number of the type.
Tensor nan_to_num(const Tensor& x, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf);

/// Each integer shifted left by `other` bits.
///
/// A shift that is negative, or by the type's whole width or more, gives 0.
Tensor bitwise_left_shift(const Tensor& x, const Tensor& bits);
/// Each integer shifted right by `other` bits, keeping its sign.
///
/// A shift that is negative, or by the type's whole width or more, gives 0, or -1 for a negative
/// number.
Tensor bitwise_right_shift(const Tensor& x, const Tensor& bits);

// -1 for a negative number or -0.0, and otherwise 1.
Expr unit_sign(const Expr& x);

}  // namespace upslope
