#pragma once

#include "ops/conv/window.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Attributes: those of Sliding; kind, window and ceil_mode.
extern const Op kPoolOp;

Tensor max_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode);
Tensor sum_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode);

// With `counts_padding` the divisor counts the padding too. It never counts the part of a window
// that ceil_mode lets hang beyond the padding.
Tensor avg_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode,
                bool counts_padding);

// The sums over adaptive windows, for eager calls on the CPU. The attribute `shape` is the
// result's. With `transposed`, it is instead the gradient of such sums over a tensor of that shape.
extern const Op kAdaptiveSumOp;

// Pools the last axes down to `sizes`, with windows that together cover each axis.
Tensor adaptive_avg_pool(const Tensor& x, const Shape& sizes);
Tensor adaptive_max_pool(const Tensor& x, const Shape& sizes);
// Where the first of each of those maxima lies in its flattened channel. x has a batch axis.
Tensor adaptive_max_places(const Tensor& x, const Shape& sizes);

}  // namespace upslope
