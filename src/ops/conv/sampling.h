// Reading an image at computed points. Each point has a few taps along each axis, and its value is
// the weighted sum over all their combinations.
#pragma once

#include <string>
#include <vector>

#include "ops/dispatch/call.h"

namespace upslope {

// One sample along one axis, for each point.
struct Tap {
  Tensor position;
  Tensor weight;
};

// `width` is 1, 2 or 4, for nearest, linear or cubic.
std::vector<Tap> taps_around(const Tensor& at, int64_t width);

// Combines the weighted elements at each choice of a tap for each axis. The image is [leading...,
// spatial..., channels], and is zero outside. The result is [points..., channels].
Tensor sample_points(const Tensor& image, Tensors indices, std::span<const std::vector<Tap>> axes,
                     Tensor (*combine)(const Tensor&, const Tensor&), const Tensor& weight = 1);

// ONNX's GridSample. `padding` is "zeros", "border" or "reflection".
Tensor grid_sample(const Tensor& x, const Tensor& grid, int64_t width, const std::string& padding,
                   bool aligns_corners);

}  // namespace upslope
