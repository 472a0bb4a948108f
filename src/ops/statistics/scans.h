// Running products and extremes, and differences.
#pragma once

#include "ops/reduce/sequences.h"

namespace upslope {

/// The running product along an axis: `[1, 2, 3]` gives `[1, 2, 6]`.
///
/// The input is first converted to `dtype`, which by default is int64 for integers and bools.
Tensor cumprod(const Tensor& x, int64_t axis, std::optional<DType> dtype);
/// `log(cumsum(exp(x)))` along an axis, without overflow on the way. Integers give float32.
Tensor logcumsumexp(const Tensor& x, int64_t axis);
/// The running maximum along an axis, and where each was found, as `(values, indices)`.
///
/// The last of a tie wins, and gets the gradient. From a NaN on, the values are NaN.
ValuesAndIndices cummax(const Tensor& x, int64_t axis);
/// The running minimum along an axis, and where each was found, as `(values, indices)`.
///
/// The last of a tie wins, and gets the gradient. From a NaN on, the values are NaN.
ValuesAndIndices cummin(const Tensor& x, int64_t axis);

/// The difference of each element from the one before it along an axis, taken `n` times over.
///
/// `prepend` and `append` are first joined to the input. Bools give whether the two differ.
Tensor diff(const Tensor& x, int64_t times, int64_t axis, const Tensor& prepend,
            const Tensor& append);

// Along the last axis, each result is its term plus its factor times the result before it. The
// first is just its term. The two have one shape and type, and the axis must have a known size.
Tensor linear_recurrence(const Tensor& factors, const Tensor& terms);

}  // namespace upslope
