// Elements that are chosen by their rank, or by how often they occur.
#pragma once

#include <string>

#include "ops/reduce/sequences.h"

namespace upslope {

/// The `k`-th smallest element along an axis, counted from 1, as `(values, indices)`.
///
/// NaN counts as the largest. `keepdim` keeps the axis, with size 1.
ValuesAndIndices kthvalue(const Tensor& x, Dim k, int64_t axis, bool keepdim);
/// The median of all elements, or along an axis as `(values, indices)`.
///
/// Of an even count it is the lower of the middle two; `quantile` gives their mean. Any NaN gives
/// NaN.
ValuesAndIndices median(const Tensor& x, int64_t axis, bool keepdim);
/// As `median`, but NaN is left out.
ValuesAndIndices nanmedian(const Tensor& x, int64_t axis, bool keepdim);
/// The most frequent element along an axis, and its last position, as `(values, indices)`.
///
/// Of several that are equally frequent, it is the smallest.
ValuesAndIndices mode(const Tensor& x, int64_t axis, bool keepdim);

/// The value that a fraction `q` of the elements lie below, along an axis or among all of them.
///
/// A vector of fractions gives a new first axis. Between two elements, `interpolation` chooses
/// 'linear', 'lower', 'higher', 'nearest' or 'midpoint'. Any NaN gives NaN.
Tensor quantile(const Tensor& x, const Tensor& q, std::optional<int64_t> axis, bool keepdim,
                const std::string& interpolation);
/// As `quantile`, but NaN is left out.
Tensor nanquantile(const Tensor& x, const Tensor& q, std::optional<int64_t> axis, bool keepdim,
                   const std::string& interpolation);

}  // namespace upslope
