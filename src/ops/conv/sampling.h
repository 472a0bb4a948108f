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
/// Reads an image at the points of `grid`, with gradients for both.
///
/// The input is `[batch, channels, height, width]` and `grid` is `[batch, rows, columns, 2]`, which
/// gives `[batch, channels, rows, columns]`. A point is (x, y), each from -1 to 1 across the image.
/// For a volume, both have one more axis, and a point is (x, y, z).
///
/// - `mode` is "bilinear", "nearest" or "bicubic".
/// - `padding_mode` says what lies outside: "zeros", the nearest "border", or a "reflection".
/// - With `align_corners`, -1 and 1 are the centres of the corner elements, not their outer edges.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const std::string& mode,
                   const std::string& padding, bool aligns_corners);

// In affine_grid(), `lone` is the coordinate on an axis of size 1 whose corners are aligned.

/// The grid with which `grid_sample` applies an affine map to each image of a batch.
///
/// `size` is the shape that the sampled result will have. `theta` is `[batch, 2, 3]`, or
/// `[batch, 3, 4]` for volumes, and maps each point (x, y, 1) of the result to one of the input.
/// Give both functions the same `align_corners`.
Tensor affine_grid(const Tensor& theta, const Shape& size, bool aligns_corners, double lone = 0);

}  // namespace upslope
