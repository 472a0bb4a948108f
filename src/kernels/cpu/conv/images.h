// Staging for the input image of a convolution or pooling, which the kernels want channels-last.
#pragma once

#include "kernels/cpu/movement/staging.h"
#include "kernels/problems.h"

namespace upslope::cpu {

int64_t tap_count(const Window& window);

Layout channels_last(DType dtype, const Ints& sizes);

// Copies input 0, unless it is of that type and has a channel stride of 1. Returns the layout that
// the kernel will see.
Layout with_adjacent_channels(const Layout& input, DType compute, Staging& staging);

// Nothing unless the input is dense, channels-last and float32, with two spatial axes.
std::optional<LineWindow> line_window_of(const Window& window, const Layout& input,
                                         const Layout& output, int64_t weight_count);

struct Padding {
  int64_t channel_unit = 1;           // the channels are padded to a multiple of this
  std::optional<size_t> value_input;  // the input that holds the value to pad with, if not zero
};
// Copies input 0 into a channels-last image that includes the padding, and takes the padding out of
// `window`. Returns the copy's layout.
Layout stage_with_padding(const Layout& input, const Ints& output_sizes, Window& window,
                          DType compute, Staging& staging, const Padding& padding = {});

// With few channels, the K loop of one tap is too short to be fast. In a padded copy, a whole line
// of the window is contiguous, and so can serve as one longer tap.
inline bool merges_taps(const ConvProblem& problem, int64_t channels) {
  const Window& window = problem.window;
  return problem.groups == 1 && channels < kPanelWidth && !window.size.empty() &&
         window.size.back() > 1 && window.dilations.back() == 1;
}

}  // namespace upslope::cpu
