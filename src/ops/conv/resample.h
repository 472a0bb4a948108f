// Reading between a tensor's elements.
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

// How one axis is resampled. Output j is the sum over t of weights[j, t] times the element at
// starts[j] + t; with no weights, it is the element at starts[j]. Positions past the ends are taken
// as the ends.
struct AxisTaps {
  int64_t axis = 0;
  Tensor starts;
  Tensor weights;
};

// The taps for the positions `at`. The weights are of type `compute`.
AxisTaps taps_at(int64_t axis, const Tensor& at);
AxisTaps taps_between(int64_t axis, Dim size, const Tensor& at, const Resampling& how,
                      DType compute);

// Either all the axes have weights, in the compute type of x, or none has.
Tensor resample(const Tensor& x, std::span<const AxisTaps> axes);

// The inputs are x, the starts for each of the attribute `axes`, and then any weights for each.
extern const Op kResampleOp;
// Takes the gradient of such a result in place of x, and has the shape of x as the attribute
// `shape`. It serves eager calls on the CPU.
extern const Op kResampleGradientOp;
Tensor resample_gradient(TensorSpan inputs, const Shape& shape, Attrs attrs);

// The Op::output_order of a separable filter.
Ints follow_input_order(std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs);

}  // namespace upslope
