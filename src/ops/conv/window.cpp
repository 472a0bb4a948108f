#include "ops/conv/window.h"

#include "core/error.h"

namespace upslope {

Attrs to_attrs(const Sliding& sliding) {
  return {{"strides", to_shape(sliding.strides)},
          {"dilations", to_shape(sliding.dilations)},
          {"pads_before", sliding.pads_before},
          {"pads_after", sliding.pads_after}};
}

Sliding sliding_of(const Attrs& attrs) {
  return {.strides = attrs.integers("strides"),
          .dilations = attrs.integers("dilations"),
          .pads_before = attrs.get<Shape>("pads_before"),
          .pads_after = attrs.get<Shape>("pads_after")};
}

Window window_of(const Ints& size, const Attrs& attrs) {
  return {size, attrs.integers("strides"), attrs.integers("dilations"),
          attrs.integers("pads_before")};
}

Shape windowed_shape(std::string_view op, const Shape& input, const Shape& window,
                     const Sliding& sliding, bool ceil_mode) {
  const auto& [strides, dilations, before, after] = sliding;
  const size_t spatial = window.size();
  if (spatial < 1 || spatial > 3 || input.size() != spatial + 2) {
    fail(
        "{}: cannot slide a window of {} over {}: the input must be [batch, channels] and then "
        "the window's 1 to 3 axes",
        op, window, input);
  }
  if (strides.size() != spatial || dilations.size() != spatial || before.size() != spatial ||
      after.size() != spatial) {
    fail("{}: strides, dilations and pads need an entry for each of {} axes", op, spatial);
  }
  Shape shape = input;
  for (size_t i = 0; i < spatial; ++i) {
    if (strides[i] < 1 || dilations[i] < 1 || surely_less(window[i], 1)) {
      fail("{}: the window {}, strides {} and dilations {} must be positive", op, window, strides,
           dilations);
    }
    if (surely_less(before[i], 0) || surely_less(after[i], 0)) {
      fail("{}: the pads {} and {} cannot be negative", op, before, after);
    }
    const Dim extent = (window[i] - 1) * dilations[i] + 1;
    for (const Dim step : {extent, Dim(dilations[i]), Dim(strides[i]), before[i], after[i]}) {
      if (surely_less(kMaxWindowExtent, step)) {
        fail(
            "{}: the window {} with dilations {}, strides {} or pads {} and {} is over the limit "
            "of {}",
            op, window, dilations, strides, before, after, kMaxWindowExtent);
      }
    }
    const Dim room = input[i + 2] + before[i] + after[i] - extent;
    Dim& size = shape[i + 2];
    size = (ceil_mode ? ceil_div(room, strides[i]) : floor_div(room, strides[i])) + 1;
    // A window that would start in the padding after the input does not count.
    if (ceil_mode && !surely_less(after[i] + strides[i] - 1, extent)) {
      size = min(size, ceil_div(input[i + 2] + before[i], strides[i]));
    }
    if (surely_less(size, 1)) {
      fail("{}: the input {} is too small for a window of {}; use a larger input", op, input,
           window);
    }
  }
  return shape;
}

Ints prefer_channels_last(std::span<const Layout>, const Ints& sizes, const Attrs&) {
  return channels_last_order(std::ssize(sizes));
}

}  // namespace upslope
