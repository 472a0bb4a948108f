// How the kernels that slide a window want their first input.
#pragma once

#include "kernels/cpu/staging.h"
#include "kernels/problems.h"

namespace upslope::cpu {

int64_t tap_count(const Window& window);

Layout channels_last(DType dtype, const Ints& sizes);

// These return the layout that the kernel will see.
Layout with_adjacent_channels(const Layout& input, DType compute, Staging& staging);
// A channels-last copy that holds the padding, which the window then no longer has.
Layout stage_with_padding(const Layout& input, const Ints& output_sizes, Window& window,
                          DType compute, Staging& staging);

}  // namespace upslope::cpu
