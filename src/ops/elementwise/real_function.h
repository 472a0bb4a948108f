#pragma once

#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"

namespace upslope {

// Runs a program that is defined on real numbers. The result has the inputs' promoted type, or is
// float32 if that is not floating.
inline Tensor real_function(const ProgramPtr& program, TensorList inputs) {
  return elementwise(program, inputs, floating_type(result_type(inputs)));
}

}  // namespace upslope
