#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// As NumPy's, from left to right.
Tensor einsum(std::string_view equation, TensorSpan operands);
// As in PyTorch, a sum along one operand's own axes gives int64 for bools and narrow integers.
Tensor widening_einsum(std::string_view equation, TensorSpan operands);

}  // namespace upslope
