#pragma once

#include <functional>

#include "ops/dispatch/call.h"
#include "upslope/autograd.h"

namespace upslope::autograd {

// As backward(), but adds to grad() of `inputs` alone.
void backward_into(TensorSpan outputs, TensorSpan inputs, const BackwardOptions& options);

// From a hook: runs the action once this pass has accumulated all of its gradients.
void after_backward(std::function<void()> action);

}  // namespace upslope::autograd
