#pragma once

#include "ops/movement/movement.h"

namespace upslope::autograd {

// Gives `result` the history that scatter.result() would have. It reads no values.
void record_scatter(const Scatter& scatter, const Tensor& result);

}  // namespace upslope::autograd
