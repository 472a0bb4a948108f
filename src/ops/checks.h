// Checks on the values of an operator's inputs.
#pragma once

#include <string>

#include "core/function_ref.h"
#include "upslope/tensor.h"

namespace upslope {

// Throws unless each element is from `low` to `high`. `message` gives the text, in which {} stands
// for an element that is not. Jitted code makes the check each time that it runs. An export has no
// values to check.
void check_range(const Tensor& x, double low, double high, FunctionRef<std::string()> message);

}  // namespace upslope
