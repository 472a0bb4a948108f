// PyTorch's `data`: an alias through which a write goes unnoticed, so that backward reads the new
// values. Its programs use that to fill a buffer of which other parts are saved already.
#pragma once

#include "core/tensor.h"

namespace upslope::autograd {

// The same elements, with no history.
Tensor unchecked_alias(const Tensor& tensor);
// Whether the tensor is such an alias, or a view of one.
bool is_unchecked(const Tensor& tensor);

}  // namespace upslope::autograd
