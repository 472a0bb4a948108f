#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// A one-dimensional int64 tensor of these sizes.
Tensor sizes_tensor(const Shape& sizes);
// One size, as a 0-d int64 tensor.
Tensor size_tensor(Dim size);
// How many elements those axes hold, as a plain number that may follow from symbolic sizes.
Tensor element_count(const Shape& shape, const Ints& axes);

// 0, 1, ..., count - 1, shaped to lie along that axis of a tensor of that rank.
Tensor positions_along(Dim count, int64_t axis, int64_t rank);
// A list of values, shaped to lie along that axis too.
Tensor along_axis(const Tensor& values, int64_t axis, int64_t rank);

// One value broadcast to `shape`: full() as a view, which takes no memory.
Tensor repeated(const Tensor& value, const Shape& shape, DType dtype);

// arange() from any start and with any step. By default the type is that of the three numbers.
Tensor arange_of_numbers(const Tensor& start, const Tensor& end, const Tensor& step,
                         std::optional<DType> dtype);
// The same for bounds that may be named sizes.
Tensor arange_of_sizes(Dim start, Dim end, int64_t step, DType dtype);
/// A vector of `steps` evenly spaced numbers from `start` to `end`, both included.
Tensor linspace(double start, double end, Dim steps, DType dtype);
/// An identity matrix: ones on the main diagonal and zeros elsewhere.
///
/// It has `n` rows, and `m` columns, which by default is `n`.
Tensor eye(Dim rows, Dim columns, DType dtype);

}  // namespace upslope
