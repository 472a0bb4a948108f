#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// The gradients of kNormalizeOp's three inputs. It takes those, the mean, the variance and the
// result's gradient; of the bias it reads just the shape. The weight's and the bias's gradients may
// still have to be summed down to their shapes.
Tensors normalize_gradients(TensorSpan inputs, const Attrs& attrs);

}  // namespace upslope
