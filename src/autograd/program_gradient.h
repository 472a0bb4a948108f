#pragma once

#include "ops/dispatch/call.h"

namespace upslope::autograd {

// The gradient of an elementwise program is another program, derived from it once.
void record_elementwise(const ProgramPtr& program, DType compute, TensorSpan inputs,
                        const Tensor& output);

}  // namespace upslope::autograd
