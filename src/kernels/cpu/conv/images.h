// How the kernels that slide a window want their first input.
#pragma once

#include "kernels/cpu/movement/staging.h"
#include "kernels/problems.h"

namespace upslope::cpu {

int64_t tap_count(const Window& window);

Layout channels_last(DType dtype, const Ints& sizes);

// These return the layout that the kernel will see.
Layout with_adjacent_channels(const Layout& input, DType compute, Staging& staging);

struct Padding {
  int64_t channel_unit = 1;
  std::optional<size_t> input;  // which holds the value to pad with, if not zero
};
// A channels-last copy that holds the padding, which the window then no longer has.
Layout stage_with_padding(const Layout& input, const Ints& output_sizes, Window& window,
                          DType compute, Staging& staging, const Padding& padding = {});

// With few channels a tap is too short a loop. In a padded copy, a whole line of the window is one
// run of memory, and so serves as one tap.
inline bool merges_taps(const ConvProblem& problem, int64_t channels) {
  const Window& window = problem.window;
  return problem.groups == 1 && channels < kPanelWidth && !window.size.empty() &&
         window.size.back() > 1 && window.dilations.back() == 1;
}

}  // namespace upslope::cpu
