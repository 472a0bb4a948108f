#pragma once

#include "ops/call.h"
#include "ops/window.h"

namespace upslope {

Tensor max_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode);
Tensor sum_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode);

// `counts_padding` divides by the padded elements too, though never by what hangs over them.
Tensor avg_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode,
                bool counts_padding);

}  // namespace upslope
