// The elementwise primitive, which runs a Program over inputs that broadcast together. All the
// arithmetic, the casts and the copies are calls of it.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Attributes: program, compute, dtype; and contiguous, which asks for a row-major result.
extern const Op kElementwiseOp;

// Loads the inputs as `compute`, runs the program, and stores the result as `dtype`.
Tensor elementwise(const ProgramPtr& program, TensorSpan inputs, DType compute, DType dtype);

// The same, with compute_type(dtype) as `compute`.
Tensor elementwise(const ProgramPtr& program, TensorList inputs, DType dtype);

// The programs of reciprocal() and rsqrt(), by which passes know them.
const ProgramPtr& reciprocal_program();
const ProgramPtr& rsqrt_program();

// The attributes of a call that copies its input into row-major order.
Attrs contiguous_copy_attrs(DType dtype);

// Whether the call gives its one input's values, unchanged.
bool is_plain_copy(const Op& op, TensorSpan inputs, const Attrs& attrs);

// PyTorch's promotion: 0-d tensors, and then plain numbers, count only if they are of a higher
// kind (bool, integer, floating) than the rest.
DType result_type(TensorSpan tensors);

// Checks that the inputs suit the program and broadcast together, and returns their joint shape.
Shape program_shape(const Program& program, std::span<const TensorType> inputs, DType compute);

// Runs the program into `target`, unseen by autograd and the tracer. The inputs must broadcast to
// the target, and each must either be the target or not overlap it.
void evaluate_into(const Tensor& target, const ProgramPtr& program, DType compute,
                   TensorSpan inputs);
// The same for a copy, which broadcasts and converts.
void overwrite(const Tensor& target, const Tensor& source);

}  // namespace upslope
