// Runs a prepared kernel once, on tensors: for eager calls, and for constants that a plan folds.
#pragma once

#include "ops/dispatch/op.h"

namespace upslope {

// Allocates the outputs and the scratch on `device`, where the inputs must be, and launches on its
// default stream.
Tensors launch(const Kernel& kernel, TensorSpan inputs, const Layouts& outputs, Device& device);
// The same, into tensors that exist.
void launch_into(const Kernel& kernel, TensorSpan inputs, TensorSpan outputs, Device& device);

}  // namespace upslope
