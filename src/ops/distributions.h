// Random tensors that are built on the generator of random.h.
#pragma once

#include <optional>

#include "upslope/tensor.h"

namespace upslope {

// rand() and randn() for shapes that may have named sizes. An exported model draws new numbers on
// each run.
Tensor draw_uniform(const Shape& shape, DType dtype);
Tensor draw_normal(const Shape& shape, DType dtype);

// Each has the shape and the type of x. The uniform numbers are in [low, high).
Tensor uniform_like(const Tensor& x, double low, double high);
Tensor normal_like(const Tensor& x, double mean, double deviation);
Tensor exponential_like(const Tensor& x, double rate);
// Whole numbers in [low, high). By default they go up to the last that the type holds with no gap.
Tensor integers_like(const Tensor& x, int64_t low, std::optional<int64_t> high);
// Bools in x's shape, each true with the probability `p`. The uniform draws are made in `dtype`.
Tensor bernoulli_like(const Tensor& x, const Tensor& p, DType dtype);

/// Draws 1 with the probability that each element gives, and otherwise 0, in the input's type.
Tensor bernoulli(const Tensor& p);

/// Normal random numbers with the given means and standard deviations, which broadcast together.
///
/// The gradient is 0. To differentiate through a draw, write `mean + std * randn_like(mean)`.
Tensor normal(const Tensor& mean, const Tensor& deviation);
// The same for one mean and one deviation.
Tensor normal_of_shape(double mean, double deviation, const Shape& shape, DType dtype);

// Exponential numbers with the mean 1. They are float64, so that none is 0 and the tail is whole.
Tensor draw_exponential(const Shape& shape);

// randperm() in a type that must hold every number below `count`.
Tensor randperm_as(int64_t count, DType dtype);

// The factors by which dropout2d multiplies x: 0 or 1 / (1 - p), for each channel of each sample.
Tensor channel_dropout_mask(const Tensor& x, double p);

}  // namespace upslope
