// Elementwise operators that choose or compare, and that only Python offers.
#pragma once

#include <string_view>

#include "upslope/tensor.h"

namespace upslope {

// Returns `value`, but refuses a plain number that would wrap round if it were stored as `dtype`.
Tensor check_representable(std::string_view op, const Tensor& value, DType dtype);

// As clamp() and where(), but these refuse a plain number that would wrap round in the result.
Tensor checked_clamp(const Tensor& x, const Tensor& low, const Tensor& high);
Tensor checked_where(const Tensor& condition, const Tensor& a, const Tensor& b);

/// Each element raised to `min` if it is below that.
Tensor clamp_min(const Tensor& x, const Tensor& low);
/// Each element lowered to `max` if it is above that.
Tensor clamp_max(const Tensor& x, const Tensor& high);
/// The input with `value` wherever the bool or uint8 `mask` is true. The mask is broadcast.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value);

/// Whether `abs(input - other) <= atol + rtol * abs(other)` at each position, as bools.
///
/// An infinity is close only to itself. Two NaNs are close only with `equal_nan`.
Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan);
/// Whether `isclose` holds at every position, as one plain bool.
bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan);
/// Whether two tensors have the same shape and equal elements, as one plain bool.
bool equal(const Tensor& a, const Tensor& b);

}  // namespace upslope
