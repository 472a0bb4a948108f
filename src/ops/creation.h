#pragma once

#include "ops/call.h"

namespace upslope {

// A one-dimensional int64 tensor of these sizes.
Tensor sizes_tensor(const Shape& sizes);

// One value seen with `shape`, without the memory that full() would take.
Tensor repeated(const Tensor& value, const Shape& shape, DType dtype);

}  // namespace upslope
