#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

extern const Op kDetOp;

/// The determinant of each matrix in the last two axes, computed in float64.
Tensor det(const Tensor& x);

}  // namespace upslope
