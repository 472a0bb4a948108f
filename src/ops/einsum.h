#pragma once

#include "ops/call.h"

namespace upslope {

// As NumPy's, from left to right.
Tensor einsum(std::string_view equation, TensorSpan operands);

}  // namespace upslope
