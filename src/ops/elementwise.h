#pragma once

#include "ops/call.h"

namespace upslope {

// Attributes: program, compute, dtype; and contiguous, which asks for a row-major result.
extern const Op kElementwiseOp;

// Loads the inputs as `compute`, runs the program, and stores the result as `dtype`.
Tensor elementwise(const ProgramPtr& program, TensorSpan inputs, DType compute, DType dtype);

// With the arithmetic done in `dtype`'s own compute type.
Tensor elementwise(const ProgramPtr& program, const Tensors& inputs, DType dtype);

Attrs contiguous_copy_attrs(DType dtype);

// PyTorch's promotion: 0-d tensors, and then plain numbers, count only if they are of a higher
// kind (bool, integer, floating) than the rest.
DType result_type(TensorSpan tensors);

// Checks that the inputs suit the program and broadcast together, and returns their joint shape.
Shape program_shape(const Program& program, std::span<const TensorType> inputs, DType compute);

// The value of a tensor with one element.
double real_value(const Tensor& x);

}  // namespace upslope
