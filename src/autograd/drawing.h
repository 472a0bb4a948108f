#pragma once

#include <map>
#include <string>

#include "ops/dispatch/call.h"

namespace upslope::autograd {

// The graph that produced the outputs, in Graphviz's DOT language. The node that produced a tensor
// in `names` is labelled with that name.
std::string to_dot(TensorSpan outputs, const std::map<std::string, Tensor>& names);

}  // namespace upslope::autograd
