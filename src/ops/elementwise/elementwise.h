#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Attributes: program, compute, dtype; and contiguous, which asks for a row-major result.
extern const Op kElementwiseOp;

// Loads the inputs as `compute`, runs the program, and stores the result as `dtype`.
Tensor elementwise(const ProgramPtr& program, TensorSpan inputs, DType compute, DType dtype);

// With the arithmetic done in `dtype`'s own compute type.
Tensor elementwise(const ProgramPtr& program, TensorList inputs, DType dtype);

Attrs contiguous_copy_attrs(DType dtype);

// PyTorch's promotion: 0-d tensors, and then plain numbers, count only if they are of a higher
// kind (bool, integer, floating) than the rest.
DType result_type(TensorSpan tensors);

// Checks that the inputs suit the program and broadcast together, and returns their joint shape.
Shape program_shape(const Program& program, std::span<const TensorType> inputs, DType compute);

// Runs the program into `target`, unseen by any hook. The inputs must broadcast to the target, and
// each must be the target itself or lie apart from it.
void evaluate_into(const Tensor& target, const ProgramPtr& program, DType compute,
                   TensorSpan inputs);
// The same for a copy, which broadcasts and converts.
void overwrite(const Tensor& target, const Tensor& source);

}  // namespace upslope
