// Inverse trigonometry and special functions. Each `///` comment is that operator's docstring.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// The arcsine of each element, in radians. Outside [-1, 1] it is NaN.
Tensor asin(const Tensor& x);
/// The arccosine of each element, in radians. Outside [-1, 1] it is NaN.
Tensor acos(const Tensor& x);
/// The arctangent of each element, in radians.
Tensor atan(const Tensor& x);
/// The inverse hyperbolic sine of each element.
Tensor asinh(const Tensor& x);
/// The inverse hyperbolic cosine of each element. Below 1 it is NaN.
Tensor acosh(const Tensor& x);
/// The inverse hyperbolic tangent of each element. Outside [-1, 1] it is NaN.
Tensor atanh(const Tensor& x);
/// The angle, from -pi to pi, of each point whose x is in `other` and whose y is in `input`.
Tensor atan2(const Tensor& y, const Tensor& x);
/// `sqrt(a * a + b * b)` for each pair of elements a and b, without overflow on the way.
Tensor hypot(const Tensor& a, const Tensor& b);
/// `sin(pi * x) / (pi * x)` for each element x, and 1 where x is 0.
Tensor sinc(const Tensor& x);

/// The logarithm of the absolute value of the gamma function, at each element.
Tensor lgamma(const Tensor& x);
/// The derivative of `lgamma`, at each element.
Tensor digamma(const Tensor& x);
/// Derivative number `n` of `digamma`, at each element. `n` is from 0 to 15.
Tensor polygamma(int64_t n, const Tensor& x);

/// `1 - erf(x)` for each element x, accurate even where that is near 0.
Tensor erfc(const Tensor& x);
/// `exp(x * x) * erfc(x)` for each element x, without overflow on the way.
Tensor erfcx(const Tensor& x);
/// The inverse of `erf`, at each element. Outside [-1, 1] it is NaN.
Tensor erfinv(const Tensor& x);
/// The probability that a standard normal number is below each element.
Tensor ndtr(const Tensor& x);
/// The logarithm of `ndtr`, accurate in both tails.
Tensor log_ndtr(const Tensor& x);
/// The inverse of `ndtr`: the standard normal quantile of each probability.
Tensor ndtri(const Tensor& p);

/// The modified Bessel function of the first kind and of order 0, at each element.
Tensor i0(const Tensor& x);
/// The modified Bessel function of the first kind and of order 1, at each element.
Tensor i1(const Tensor& x);
/// `exp(-abs(x)) * i0(x)` for each element x, without overflow on the way.
Tensor i0e(const Tensor& x);
/// `exp(-abs(x)) * i1(x)` for each element x, without overflow on the way.
Tensor i1e(const Tensor& x);

}  // namespace upslope
