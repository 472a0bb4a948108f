// Norms, powers and exponentials of matrices. Each `///` comment is that operator's docstring.
#pragma once

#include <string>
#include <variant>

#include "upslope/tensor.h"

namespace upslope {

using NormOrder = std::variant<double, std::string>;

/// A norm of each matrix that lies along the two axes `dim`.
///
/// `ord` is 'fro' for the root of the sum of squares, 1 for the largest sum of magnitudes in a
/// column, inf for that in a row, 2 for the largest singular value, or 'nuc' for the sum of those.
/// A negative `ord` takes the smallest. 2, -2 and 'nuc' cannot be exported.
Tensor matrix_norm(const Tensor& x, const NormOrder& order, const Ints& axes, bool keepdim);
/// Each square matrix raised to the whole power `n`. For a negative one it is inverted first.
Tensor matrix_power(const Tensor& a, int64_t n);
/// The exponential of each square matrix: the sum of `A ** k / k!` over all k.
///
/// Under `jit` and in an export, a matrix whose 1-norm is above 2^24 gives NaN.
Tensor matrix_exp(const Tensor& a);

}  // namespace upslope
