// The vector loops of separable filters and of max pooling's gradient, in float32 and float64.
#pragma once

#include <array>

#include "kernels/cpu/conv/runs.h"

namespace upslope::cpu {

// Filters the middle axis of [outer, positions, inner], with vectors along the last. Strides count
// elements.
struct RunPass {
  const std::byte* input;  // its first position is `origin`
  std::byte* output;
  int64_t origin;
  int64_t outer;
  int64_t inner;
  int64_t length;        // of each run's result: `inner`, or more to slide it along the axis
  int64_t input_stride;  // along the outer axis
  int64_t output_stride;
  std::span<const Run> runs;
  int64_t step;
  const std::byte* weights;  // null if all are 1
  int64_t weight_stride;     // from one run's to the next
  double empty;              // the result of an empty run
};

// The windows of one line of a pooling's output, over an image of [depth, height, width, inner].
struct WindowLine {
  const std::byte* image;
  int64_t inner;
  Run depth;
  Run height;
  std::span<const Run> widths;
  std::array<int64_t, 3> steps;    // pixels from one tap to the next, along each axis
  std::array<int64_t, 3> strides;  // and from one position to the next
};

struct RunLoops {
  void (*sum)(const RunPass& pass);
  void (*max)(const RunPass& pass);
  // Writes [window][inner]: the pixel that holds the first NaN, or else the first maximum; -1 for
  // an empty window. These are integers as wide as the elements.
  void (*find_maxima)(const WindowLine& line, std::byte* pixels);
};

const RunLoops& run_loops(DType dtype);

}  // namespace upslope::cpu
