#pragma once

#include "ops/dispatch/call.h"

namespace upslope::autograd {

// Records that `program` computed `output` from `inputs`, in the type `compute`.
void record_elementwise(const ProgramPtr& program, DType compute, TensorSpan inputs,
                        const Tensor& output);

}  // namespace upslope::autograd
