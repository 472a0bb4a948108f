// Elementwise arithmetic that only Python offers. Each `///` comment is that operator's docstring.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// The base-2 logarithm of each element. It is exact at the powers of 2.
Tensor log2(const Tensor& x);
/// The base-10 logarithm of each element. It is exact at the powers of 10.
Tensor log10(const Tensor& x);
/// The tangent of each element, which is in radians.
Tensor tan(const Tensor& x);
/// The hyperbolic sine of each element.
Tensor sinh(const Tensor& x);
/// The hyperbolic cosine of each element.
Tensor cosh(const Tensor& x);

/// `input + value * tensor1 * tensor2`, rounded once. By default `value` is 1.
Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& value);
/// `input + value * tensor1 / tensor2`, rounded once. By default `value` is 1.
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& value);

// a + alpha * b and a - alpha * b, rounded once.
Tensor add_scaled(const Tensor& a, const Tensor& b, const Tensor& alpha);
Tensor sub_scaled(const Tensor& a, const Tensor& b, const Tensor& alpha);

// a / b, rounded toward zero.
Tensor trunc_divide(const Tensor& a, const Tensor& b);

// A formula of several operators starts with the first of these and ends with the second, so that
// 16-bit floats are computed in float32 and rounded once. Other types pass through both unchanged.
Tensor widen_half(const Tensor& x);
// Rounds to the type of `input`, unless `other` has axes and another floating type.
Tensor round_to_half(const Tensor& result, const Tensor& input, const Tensor& other = {});

}  // namespace upslope
