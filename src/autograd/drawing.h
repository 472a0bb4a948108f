#pragma once

#include <map>
#include <string>

#include "ops/dispatch/call.h"

namespace upslope::autograd {

// The graph behind the outputs, in Graphviz's DOT language. `names` label tensors in it.
std::string to_dot(TensorSpan outputs, const std::map<std::string, Tensor>& names);

}  // namespace upslope::autograd
