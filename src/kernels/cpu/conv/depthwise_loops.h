// The vector loops of depthwise filters and small groups (depthwise.h), in float32.
#pragma once

#include "kernels/cpu/gemm/microkernels.h"

namespace upslope::cpu {

// Output pixels in a run. Their accumulators, up to 7 weights and an input fit in 16 registers.
inline constexpr int kRunLength = 7;

// The channels of each group. A depthwise filter has one of each.
struct GroupSize {
  int64_t inputs = 1;
  int64_t outputs = 1;
};

// The operands of one run: a few neighbouring output pixels.
struct DepthwiseRun {
  const std::byte* const* pixels;  // [line of the window][input pixel under the run]
  int64_t lines;
  int64_t length;  // output pixels to write
  GroupSize group;
  const std::byte* weights;
  int64_t panel_stride;    // bytes
  int64_t next_run_bytes;  // from an input pixel to the same one of the next run
  int64_t line_pixels;     // of the output
};
using DepthwiseLoop = void (*)(const DepthwiseRun& run, const TileOutput& output);

// Some output pixels' share of the gradient of the weights.
struct DepthwiseTerms {
  const std::byte* const* pixels;  // [tap][output pixel]
  int64_t taps;
  int64_t count;  // of output pixels
  GroupSize group;
  int64_t channels;       // of the output
  const float* gradient;  // [output pixel][channel]
  float* sums;            // [tap][input of the group][channel], which it adds to
};

struct DepthwiseLoops {
  int64_t lanes;
  // For a window of that width and stride along its last axis; null if there is none. There always
  // is one for 1 and 1, to which each tap of any window is a line.
  DepthwiseLoop (*find_filter)(int64_t width, int64_t stride);
  // For a square window with strides of 1, over whole vectors of single channels; null if there is
  // none. It also computes the run below, and its pixels have one more line.
  DepthwiseLoop (*find_pair_filter)(int64_t width);
  void (*add_gradient)(const DepthwiseTerms& terms);
};

const DepthwiseLoops& depthwise_loops(GroupSize group);

}  // namespace upslope::cpu
