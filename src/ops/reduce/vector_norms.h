// The lengths of vectors, and what is built on them.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// The `p`-norm along the given axes, or of all elements if none are given:
/// `sum(abs(x) ** p) ** (1 / p)`.
///
/// A `p` of inf gives the largest magnitude, -inf the smallest, and 0 the count of nonzero
/// elements. `keepdim` keeps each reduced axis, with size 1. The gradient at 0 is 0.
Tensor norm(const Tensor& x, double p, const Ints& axes, bool keepdim);
/// The standard deviation along the given axes, or of all elements if none are given.
///
/// It is the square root of `var`, and has the same arguments. Equal values have a gradient of 0.
Tensor standard_deviation(const Tensor& x, const Ints& axes, double correction, bool keepdim);
/// Scales the vectors along an axis to a `p`-norm of 1. A norm below `eps` counts as `eps`.
Tensor normalize(const Tensor& x, double p, const Ints& axes, double eps);
/// The cosine of the angle between the vectors of two tensors along an axis, which is dropped.
///
/// The tensors broadcast against each other. A vector's length below `eps` counts as `eps`.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, const Ints& axes, double eps);

}  // namespace upslope
