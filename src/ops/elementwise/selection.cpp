#include "ops/elementwise/selection.h"

#include <cmath>

#include "core/error.h"
#include "core/integer_range.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {

Tensor check_representable(std::string_view op, const Tensor& value, DType dtype) {
  if (!is_integer(dtype) || !value.impl().is_number || value.dtype() == dtype || is_traced(value))
    return value;
  const auto [lowest, highest] = range_of(dtype);
  const double number = std::trunc(value.item());
  // As in PyTorch, a negative number stands for the unsigned one with the same low bits.
  if (number >= (is_unsigned(dtype) ? -highest : lowest) && number < highest + 1) return value;
  fail("{}: {} cannot hold {}; use a wider or a floating type", op, dtype, value.item());
}

// A lower bound below an integer type's range is harmless, but one above it would be stored and
// wrap round. The same goes for an upper bound below the range.
Tensor checked_clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  Tensor result = clamp(x, low, high);
  if (!is_integer(result.dtype())) return result;
  const auto [lowest, highest] = range_of(result.dtype());
  const auto is_plain = [](const Tensor& bound) {
    return bound.defined() && bound.impl().is_number && !is_traced(bound);
  };
  if ((is_plain(low) && low.item() > highest) || (is_plain(high) && high.item() < lowest))
    fail("clamp: no {} lies within the bounds; cast the tensor to a wider type first",
         result.dtype());
  return result;
}

Tensor checked_where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(Tensors{a, b});
  return where(condition, check_representable("where", a, dtype),
               check_representable("where", b, dtype));
}

Tensor clamp_min(const Tensor& x, const Tensor& low) { return checked_clamp(x, low, {}); }
Tensor clamp_max(const Tensor& x, const Tensor& high) { return checked_clamp(x, {}, high); }

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value) {
  return where(mask, cast(check_representable("masked_fill", value, x.dtype()), x.dtype()), x);
}

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  const Tensor wanted = cast(b.detach(), DType::float64);
  const Tensor gap = abs(cast(a.detach(), DType::float64) - wanted);
  const Tensor close =
      logical_or(eq(a, b), logical_and(isfinite(gap), le(gap, abs(wanted) * rtol + atol)));
  return equal_nan ? logical_or(close, logical_and(isnan(a), isnan(b))) : close;
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a, b, rtol, atol, equal_nan)).item() != 0;
}

bool equal(const Tensor& a, const Tensor& b) {
  return a.sizes() == b.sizes() && all(eq(a, b)).item() != 0;
}

}  // namespace upslope
