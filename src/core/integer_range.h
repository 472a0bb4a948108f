#pragma once

#include <cmath>
#include <utility>

#include "core/dtype.h"

namespace upslope {

// The lowest and highest values of an integer type or bool. Those of 64 bits are rounded.
inline std::pair<double, double> range_of(DType dtype) {
  const double count = dtype == DType::boolean ? 2 : std::exp2(8 * item_size(dtype));
  const double lowest = is_integer(dtype) && !is_unsigned(dtype) ? -count / 2 : 0;
  return {lowest, lowest + count - 1};
}

}  // namespace upslope
