// What convolution and pooling share: how a window slides, and the shape that this gives.
#pragma once

#include "kernels/problems.h"
#include "ops/dispatch/op.h"

namespace upslope {

// Limits a window's extent, stride and padding, so that the kernels' byte offsets fit in 64 bits.
inline constexpr int64_t kMaxWindowExtent = 1 << 22;

// How a window slides over [batch, channels, spatial...]. Each has an entry for each spatial axis.
struct Sliding {
  Ints strides;
  Ints dilations;
  Shape pads_before;
  Shape pads_after;
};

Attrs to_attrs(const Sliding& sliding);
Sliding sliding_of(const Attrs& attrs);
Window window_of(const Ints& size, const Attrs& attrs);

// The output's shape, with the input's channels. With `ceil_mode`, a last window may hang over.
Shape windowed_shape(std::string_view op, const Shape& input, const Shape& window,
                     const Sliding& sliding, bool ceil_mode);

// For Op::output_order.
Ints prefer_channels_last(std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs);

}  // namespace upslope
