#pragma once

#include "ops/conv/window.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Attributes: those of Sliding; kind, window and ceil_mode.
extern const Op kPoolOp;

Tensor max_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode);
Tensor sum_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode);

// `counts_padding` divides by the padded elements too, though never by what hangs over them.
Tensor avg_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode,
                bool counts_padding);

// Windows that together cover each of the last axes, and make `sizes` of them.
Tensor adaptive_avg_pool(const Tensor& x, const Shape& sizes);
Tensor adaptive_max_pool(const Tensor& x, const Shape& sizes);

}  // namespace upslope
