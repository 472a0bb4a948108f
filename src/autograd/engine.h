#pragma once

#include "ops/call.h"
#include "upslope/autograd.h"

namespace upslope::autograd {

// As backward(), but adds to grad() of `inputs` alone.
void backward_into(TensorSpan outputs, TensorSpan inputs, const BackwardOptions& options);

}  // namespace upslope::autograd
