#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The operands of one run: a few neighbouring output pixels in one line.
struct DepthwiseRun {
  const std::byte* const* pixels;  // [line of the window][input pixel under the run]
  int64_t lines;
  int64_t length;  // output pixels to write
  const std::byte* weights;
  int64_t panel_stride;    // bytes
  int64_t next_run_bytes;  // from an input pixel to the same one of the next run
};
using DepthwiseLoop = void (*)(const DepthwiseRun& run, const TileOutput& output);

// A float32 depthwise convolution. Neighbouring windows overlap, so it computes a run of them at
// once, and loads each input pixel once for all of them. Null for a window that it has no loop for.
// The input's channel stride must be 1.
KernelPtr prepare_depthwise(const Window& window, const Layout& input, const Layout& output,
                            const Epilogue& epilogue);

}  // namespace upslope::cpu
