// Reading between a tensor's elements, and beyond its ends.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// The weight of a sample at that distance. The cubic kernel is Keys's, with `slope` as its `a`.
Tensor linear_weight(const Tensor& distance);
Tensor cubic_weight(const Tensor& distance, double slope);

struct Resampling {
  std::optional<double> cubic_slope;  // linear if there is none
  // If defined, the downsampling factor, at most 1. The kernel is widened by its inverse.
  Tensor antialias_scale;
  // Whether taps beyond the ends get no weight. Otherwise they repeat the ends.
  bool excludes_outside = false;
};

// x at the positions `at` along one axis. Positions past the ends are taken as the ends.
Tensor sample_nearest(const Tensor& x, int64_t axis, const Tensor& at);
Tensor sample_between(const Tensor& x, int64_t axis, const Tensor& at, const Resampling& how);

enum class Padding : uint8_t { edge, reflect, wrap };
// As pad(), but the padding copies elements of x.
Tensor pad_from_inside(const Tensor& x, const Shape& before, const Shape& after, Padding mode);

}  // namespace upslope
