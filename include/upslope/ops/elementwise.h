/// @file
/// Operators that compute each element by itself: arithmetic, comparisons, logic and activations.
///
/// Operands broadcast against each other. A function of real numbers, such as exp(), gives float32
/// for integers. 16-bit floats are computed in float32, and rounded once.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

// Arithmetic on one tensor

/// The negative of each element. It is not defined on bool.
Tensor neg(const Tensor& x);
/// The absolute value of each element. The gradient at 0 is 0.
Tensor abs(const Tensor& x);
/// The sign of each element: -1, 0 or 1. NaN stays NaN.
Tensor sign(const Tensor& x);
/// Each element rounded down to a whole number, in the same type.
Tensor floor(const Tensor& x);
/// Each element rounded up to a whole number, in the same type.
Tensor ceil(const Tensor& x);
/// Each element rounded to the nearest whole number, in the same type.
///
/// A half goes to its even neighbour: `[0.5, 1.5, 2.5]` gives `[0, 2, 2]`.
Tensor round(const Tensor& x);
/// Each element rounded toward zero to a whole number, in the same type.
Tensor trunc(const Tensor& x);
/// Each element times itself, in the same type.
Tensor square(const Tensor& x);
/// One divided by each element. Integers give float32.
Tensor reciprocal(const Tensor& x);
/// The square root of each element. A negative one gives NaN.
Tensor sqrt(const Tensor& x);
/// One divided by the square root of each element.
Tensor rsqrt(const Tensor& x);
/// The exponential of each element: e to that power.
Tensor exp(const Tensor& x);
/// `exp(x) - 1` for each element x, accurate even where x is near 0.
Tensor expm1(const Tensor& x);
/// The natural logarithm of each element. 0 gives -inf, and a negative number NaN.
Tensor log(const Tensor& x);
/// `log(1 + x)` for each element x, accurate even where x is near 0.
Tensor log1p(const Tensor& x);
/// The sine of each element, which is in radians.
Tensor sin(const Tensor& x);
/// The cosine of each element, which is in radians.
Tensor cos(const Tensor& x);
/// The Gauss error function of each element.
Tensor erf(const Tensor& x);

// Arithmetic on several tensors

/// The sum of two tensors, element by element.
Tensor add(const Tensor& a, const Tensor& b);
/// The first tensor minus the second, element by element. It is not defined on two bools.
Tensor sub(const Tensor& a, const Tensor& b);
/// The product of two tensors, element by element.
Tensor mul(const Tensor& a, const Tensor& b);
/// The first tensor divided by the second, element by element. Integers give float32.
Tensor div(const Tensor& a, const Tensor& b);
/// The first tensor divided by the second and rounded down: -7 by 2 gives -4.
Tensor floor_divide(const Tensor& a, const Tensor& b);
/// What `floor_divide` leaves over. It has the sign of the divisor: -7 by 2 leaves 1.
Tensor remainder(const Tensor& a, const Tensor& b);
/// What a division toward zero leaves over. It has the sign of the dividend: -7 by 2 leaves -1.
Tensor fmod(const Tensor& a, const Tensor& b);
/// Each element raised to the power `exponent`.
///
/// Raising integers to a negative whole number is an error; convert them to floats first.
Tensor pow(const Tensor& base, const Tensor& exponent);
/// The smaller of two tensors at each position, or NaN if either is. A tie shares the gradient.
Tensor minimum(const Tensor& a, const Tensor& b);
/// The larger of two tensors at each position, or NaN if either is. A tie shares the gradient.
Tensor maximum(const Tensor& a, const Tensor& b);
/// `log(exp(a) + exp(b))` for each pair of elements a and b, without overflow on the way.
Tensor logaddexp(const Tensor& a, const Tensor& b);
/// `a * log(b)` for each pair of elements a and b, but 0 where a is 0, unless b is NaN.
///
/// This is the convention of entropies, in which `0 * log(0)` is 0.
Tensor xlogy(const Tensor& a, const Tensor& b);
/// Each element limited to the range from a lower bound to an upper one.
///
/// Either bound may be left out, but not both. Where they cross, the upper one wins. The gradient
/// of a float that equals a bound is 1.
Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high);
/// Picks each element from one tensor where `condition` is true, and from the other where it is
/// false.
///
/// The condition must be bool or uint8. All three broadcast against each other.
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

/// The same as neg().
inline Tensor operator-(const Tensor& x) { return neg(x); }
/// The same as add().
inline Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }
/// The same as sub().
inline Tensor operator-(const Tensor& a, const Tensor& b) { return sub(a, b); }
/// The same as mul().
inline Tensor operator*(const Tensor& a, const Tensor& b) { return mul(a, b); }
/// The same as div().
inline Tensor operator/(const Tensor& a, const Tensor& b) { return div(a, b); }

// Comparisons and logic

/// Whether two tensors are equal at each position, as bools. NaN equals nothing.
Tensor eq(const Tensor& a, const Tensor& b);
/// Whether two tensors differ at each position, as bools. NaN differs from everything.
Tensor ne(const Tensor& a, const Tensor& b);
/// Whether the first tensor is less than the second at each position, as bools.
Tensor lt(const Tensor& a, const Tensor& b);
/// Whether the first tensor is less than or equal to the second at each position, as bools.
Tensor le(const Tensor& a, const Tensor& b);
/// Whether the first tensor is greater than the second at each position, as bools.
Tensor gt(const Tensor& a, const Tensor& b);
/// Whether the first tensor is greater than or equal to the second at each position, as bools.
Tensor ge(const Tensor& a, const Tensor& b);
/// Whether each element is NaN, as bools.
Tensor isnan(const Tensor& x);
/// Whether each element is inf or -inf, as bools.
Tensor isinf(const Tensor& x);
/// Whether each element is neither infinite nor NaN, as bools.
Tensor isfinite(const Tensor& x);
/// Whether each element is zero or false, as bools.
Tensor logical_not(const Tensor& x);
/// Whether both tensors are nonzero at each position, as bools.
Tensor logical_and(const Tensor& a, const Tensor& b);
/// Whether either tensor is nonzero at each position, as bools.
Tensor logical_or(const Tensor& a, const Tensor& b);
/// Whether exactly one of two tensors is nonzero at each position, as bools.
Tensor logical_xor(const Tensor& a, const Tensor& b);
/// Each integer with all its bits flipped, or each bool negated.
Tensor bitwise_not(const Tensor& x);
/// The AND of each pair of bits, in two tensors of integers or bools.
Tensor bitwise_and(const Tensor& a, const Tensor& b);
/// The OR of each pair of bits, in two tensors of integers or bools.
Tensor bitwise_or(const Tensor& a, const Tensor& b);
/// The exclusive OR of each pair of bits, in two tensors of integers or bools.
Tensor bitwise_xor(const Tensor& a, const Tensor& b);

// Activations

/// The rectified linear unit: `max(x, 0)` for each element x. The gradient at 0 is 0.
Tensor relu(const Tensor& x);
/// Each positive element as it is, and each other one times `negative_slope`.
Tensor leaky_relu(const Tensor& x, const Tensor& negative_slope = 0.01);
/// The exponential linear unit: x for each positive element x, else `alpha * (exp(x) - 1)`.
Tensor elu(const Tensor& x, const Tensor& alpha = 1.0);
/// The logistic function: `1 / (1 + exp(-x))` for each element x.
Tensor sigmoid(const Tensor& x);
/// The hyperbolic tangent of each element.
Tensor tanh(const Tensor& x);
/// The sigmoid linear unit, also called swish: `x * sigmoid(x)` for each element x.
Tensor silu(const Tensor& x);
/// The Gaussian error linear unit: `x * (1 + erf(x / sqrt(2))) / 2` for each element x.
///
/// The tanh approximation puts `tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))` in place of the erf.
Tensor gelu(const Tensor& x, bool tanh_approximation = false);
/// A smooth `relu`: `log(1 + exp(x))` for each element x, without overflow on the way.
Tensor softplus(const Tensor& x);
/// A piecewise linear `sigmoid`: `x / 6 + 1 / 2` for each element x, limited to [0, 1].
Tensor hardsigmoid(const Tensor& x);
/// A piecewise `silu`: `x * hardsigmoid(x)` for each element x.
Tensor hardswish(const Tensor& x);

// Writes in place, which autograd records

/// Overwrites the tensor with a source, which is broadcast to its shape and converted to its type.
void copy_(const Tensor& x, const Tensor& source);
/// Adds `other` to the tensor in place. `other` must broadcast to the tensor's shape.
void add_(const Tensor& x, const Tensor& other);
/// Subtracts `other` from the tensor in place. `other` must broadcast to the tensor's shape.
void sub_(const Tensor& x, const Tensor& other);
/// Multiplies the tensor by `other` in place. `other` must broadcast to the tensor's shape.
void mul_(const Tensor& x, const Tensor& other);
/// Divides a floating tensor by `other` in place. `other` must broadcast to the tensor's shape.
void div_(const Tensor& x, const Tensor& other);

}  // namespace upslope
