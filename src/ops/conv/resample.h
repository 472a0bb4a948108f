// Reading between a tensor's elements, and beyond its ends.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// The weight of a sample at that distance. Keys's cubic kernel has the coefficient `slope`.
Tensor linear_weight(const Tensor& distance);
Tensor cubic_weight(const Tensor& distance, double slope);

struct Resampling {
  std::optional<double> cubic_slope;  // linear if there is none
  Tensor squeeze;                 // if defined, at most 1: it widens the kernel, against aliasing
  bool excludes_outside = false;  // else the ends repeat
};

// x at the positions `at` along one axis. Positions past the ends are taken as the ends.
Tensor sample_nearest(const Tensor& x, int64_t axis, const Tensor& at);
Tensor sample_between(const Tensor& x, int64_t axis, const Tensor& at, const Resampling& how);

enum class Padding : uint8_t { edge, reflect, wrap };
// As pad(), with elements of x.
Tensor pad_from_inside(const Tensor& x, const Shape& before, const Shape& after, Padding mode);

}  // namespace upslope
