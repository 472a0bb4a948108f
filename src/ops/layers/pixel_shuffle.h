// Moving elements between the channels of an image and square blocks of its pixels.
#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// Spreads channels over blocks of pixels: `[..., c * r * r, h, w]` becomes `[..., c, h * r, w *
/// r]` for an `upscale_factor` r.
///
/// Each run of `r * r` channels fills one channel's blocks, row by row. The result is a copy.
Tensor pixel_shuffle(const Tensor& x, int64_t factor);
/// The inverse of `pixel_shuffle`: `[..., c, h * r, w * r]` becomes `[..., c * r * r, h, w]` for a
/// `downscale_factor` r.
Tensor pixel_unshuffle(const Tensor& x, int64_t factor);

// The same for four axes. With `is_channel_inner`, the deep image's channels are ordered [row,
// column, channel] instead of [channel, row, column]. The result may be a view.
Tensor depth_to_space(const Tensor& x, int64_t block, bool is_channel_inner);
Tensor space_to_depth(const Tensor& x, int64_t block, bool is_channel_inner);

}  // namespace upslope
