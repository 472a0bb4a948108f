// The elements under each position of a sliding window, over [batch, channels, spatial...].
#pragma once

#include "ops/conv/window.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Gives [batch, channels * taps, windows], with zeros for the padding.
Tensor image_to_columns(const Tensor& x, const Shape& window, const Sliding& sliding);
// Its transpose, which adds up the windows into an image of that shape. `parts` is [batch,
// channels, taps, windows].
Tensor columns_to_image(const Tensor& parts, const Shape& image, const Shape& window,
                        const Sliding& sliding);

// Where the first of each of a max pool's `maxima` lies in its flattened channel of x.
Tensor max_pool_places(const Tensor& x, const Tensor& maxima, const Ints& window,
                       const Sliding& sliding);

}  // namespace upslope
