/// @file
/// New tensors, random numbers, and copies in another type or on another device.
#pragma once

#include <string>

#include "upslope/tensor.h"

namespace upslope {

/// A new tensor of the given shape, with the same value in every element.
Tensor full(const Shape& shape, const Tensor& value, DType dtype = DType::float32);
/// A new tensor of the given shape, filled with 0. It is float32 unless `dtype` says otherwise.
Tensor zeros(const Shape& shape, DType dtype = DType::float32);
/// A new tensor of the given shape, filled with 1. It is float32 unless `dtype` says otherwise.
Tensor ones(const Shape& shape, DType dtype = DType::float32);
/// A vector that counts up to an end, which is left out: `arange(3)` is `[0, 1, 2]`.
Tensor arange(Dim count, DType dtype = DType::int64);

/// Restarts the random numbers. One seed gives the same numbers on any number of threads.
void manual_seed(uint64_t seed);
/// A new tensor of random numbers, uniform in [0, 1). The type must be floating.
Tensor rand(const Ints& sizes, DType dtype = DType::float32);
/// A new tensor of normal random numbers, with mean 0 and variance 1. The type must be floating.
Tensor randn(const Ints& sizes, DType dtype = DType::float32);
/// A new tensor of random integers, uniform from `low` up to but not including `high`.
Tensor randint(int64_t low, int64_t high, const Ints& sizes, DType dtype = DType::int64);

/// A copy of the input in memory of its own. Gradients flow back through it.
Tensor clone(const Tensor& x);
/// The input in row-major order: the input itself if it is so already, and otherwise a copy.
Tensor contiguous(const Tensor& x);
/// The input converted to another type, or the input itself if it has that type already.
///
/// Floats are truncated toward zero on the way to an integer type, and integers that do not fit
/// wrap round.
Tensor cast(const Tensor& x, DType dtype);
/// The input on a device such as "cpu", "cuda" or "opencl:1", or the input itself if it is there
/// already. Gradients flow back through the copy.
Tensor to_device(const Tensor& x, const std::string& device);

}  // namespace upslope
