// Operators that pick or place elements by a mask, or by indices that broadcast.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/movement/movement.h"

namespace upslope {

/// A vector of the elements where the bool `mask` is true, in row-major order.
///
/// The input and the mask broadcast against each other.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// A copy of the input with the elements of `source`, in row-major order, wherever the bool `mask`
/// is true.
///
/// The input and the mask broadcast against each other. `source` may have more elements than are
/// needed.
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);

/// A copy of the input after `input[indices] = values`, where `indices` is a tuple of tensors.
///
/// With `accumulate` the values are added, and those with the same index add up.
Tensor index_put(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& values,
                 bool accumulates);
// What that stands for. Its source is a view of x.
Scatter index_scatter(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& values,
                      bool accumulates);

/// As `scatter`, but the elements that meet at one place are reduced, by 'sum', 'prod', 'mean',
/// 'amax' or 'amin'.
///
/// Unless `include_self` is false, the input's element is one of them. A place that no index names
/// keeps its value. Elements that tie for an extreme share the gradient.
Tensor scatter_reduce(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                      const std::string& reduction, bool includes_self);

/// As `gather`, but the input and the indices broadcast along the other axes.
///
/// With no axis, both are flattened first.
Tensor take_along_dim(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis);

}  // namespace upslope
