// PyTorch's pad and interpolate, on top of resample.h.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "upslope/tensor.h"

namespace upslope {

/// Adds elements at the ends of the last axes. The result is always a copy.
///
/// `pad` holds a pair of amounts, before and after, for each axis from the last one backward:
/// `(1, 2, 0, 3)` adds 1 and 2 columns, and 3 rows at the bottom. A negative amount cuts. `mode` is
/// one of these:
///
/// - "constant" adds `value`, which is 0 by default.
/// - "replicate" repeats the edge.
/// - "reflect" mirrors about the edge, by less than the axis's size.
/// - "circular" wraps round to the other end.
Tensor pad_last_axes(const Tensor& x, const Shape& amounts, const std::string& mode, double value);

struct InterpolateOptions {
  // Exactly one of these two is given, with an entry for each spatial axis. One size serves all.
  std::optional<Shape> size;
  std::optional<std::vector<double>> scale_factor;
  std::string mode = "nearest";
  bool align_corners = false;
  bool recompute_scale_factor = false;
  bool antialias = false;
};
/// Resizes the spatial axes of `[batch, channels, spatial...]`, to `size` or by `scale_factor`.
///
/// Give one of the two, as one number or one for each spatial axis. A scaled size is rounded down.
/// `mode` is "nearest", "nearest-exact" or "area" for any number of axes, "linear" for one,
/// "bilinear" or "bicubic" for two, or "trilinear" for three. In the last four, `align_corners`
/// lines up the centres of the corner elements, instead of their outer edges.
///
/// - `recompute_scale_factor` samples by the ratio of the rounded sizes, not by `scale_factor`.
/// - `antialias`, in those four modes, widens the filter when shrinking so that every element
///   counts, as Pillow does.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

}  // namespace upslope
