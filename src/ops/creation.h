#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// A one-dimensional int64 tensor of these sizes.
Tensor sizes_tensor(const Shape& sizes);
// One size, as a 0-d int64 tensor.
Tensor size_tensor(Dim size);

// 0, 1, ..., count - 1, shaped to lie along that axis of a tensor of that rank.
Tensor positions_along(Dim count, int64_t axis, int64_t rank);
// A list of values, shaped likewise.
Tensor along_axis(const Tensor& values, int64_t axis, int64_t rank);

// One value seen with `shape`, without the memory that full() would take.
Tensor repeated(const Tensor& value, const Shape& shape, DType dtype);

}  // namespace upslope
