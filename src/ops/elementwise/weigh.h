#pragma once

#include <limits>

#include "ops/elementwise/elementwise.h"

namespace upslope {

// values * weights, where a weight of 0 gives 0 even for a value that is infinite or NaN. A finite
// value is still the gradient of such a weight.
inline Tensor weigh(const Tensor& values, const Tensor& weights) {
  static const auto program = make_program<2>("weigh", [](const Expr& value, const Expr& weight) {
    const Expr is_finite = scalar::lt(scalar::abs(value), std::numeric_limits<double>::infinity());
    return scalar::where(scalar::eq(weight, 0) * scalar::eq(is_finite, 0), 0, value) * weight;
  });
  return elementwise(program, {values, weights}, values.dtype());
}

}  // namespace upslope
