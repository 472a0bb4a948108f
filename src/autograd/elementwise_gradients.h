#pragma once

#include "ops/dispatch/call.h"

namespace upslope::autograd {

// Records that `program` computed `output` from `inputs`, in the type `compute`.
void record_elementwise(const ProgramPtr& program, DType compute, TensorSpan inputs,
                        const Tensor& output);

// The same for an `output` that lies over one of the inputs, and gets its values from write(). What
// backward needs of that input is copied first. The output may be changed again afterwards.
void record_elementwise_write(const ProgramPtr& program, DType compute, TensorSpan inputs,
                              const Tensor& output, FunctionRef<void()> write);

}  // namespace upslope::autograd
