/// @file
/// Operators that combine the elements along axes. No result depends on the number of threads.
#pragma once

#include <optional>

#include "upslope/tensor.h"

namespace upslope {

/// The sum along the given axes, or of all elements if none are given.
///
/// `keepdim` keeps each reduced axis, with size 1. Bools and small integers are summed in int64.
/// The sum of no elements is 0.
Tensor sum(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// The mean along the given axes, or of all elements if none are given.
///
/// `keepdim` keeps each reduced axis, with size 1. Integers give float32. The mean of no elements
/// is NaN.
Tensor mean(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// The product along the given axes, or of all elements if none are given.
///
/// `keepdim` keeps each reduced axis, with size 1. Bools and small integers are multiplied in
/// int64. The product of no elements is 1.
Tensor prod(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// The maximum along the given axes, or of all elements if none are given.
///
/// `keepdim` keeps each reduced axis, with size 1. Any NaN gives NaN, and an empty axis is an
/// error. Elements that tie share the gradient.
Tensor amax(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// The minimum along the given axes, or of all elements if none are given.
///
/// `keepdim` keeps each reduced axis, with size 1. Any NaN gives NaN, and an empty axis is an
/// error. Elements that tie share the gradient.
Tensor amin(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// Whether any element is nonzero along the given axes, or anywhere if none are given.
///
/// `keepdim` keeps each reduced axis, with size 1. The result is bool, and false for no elements.
Tensor any(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// Whether every element is nonzero along the given axes, or everywhere if none are given.
///
/// `keepdim` keeps each reduced axis, with size 1. The result is bool, and true for no elements.
Tensor all(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// The index of the maximum along an axis, or in the flattened tensor if no axis is given.
///
/// The result is int64. The first of a tie wins. `keepdim` keeps the axis, with size 1.
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdim = false);
/// The index of the minimum along an axis, or in the flattened tensor if no axis is given.
///
/// The result is int64. The first of a tie wins. `keepdim` keeps the axis, with size 1.
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdim = false);
/// The variance along the given axes, or of all elements if none are given.
///
/// The squared deviations are divided by their count minus `correction`: 1, the default, gives the
/// sample variance, and 0 that of the population. `keepdim` keeps each reduced axis, with size 1.
Tensor var(const Tensor& x, const Ints& axes = {}, double correction = 1, bool keepdim = false);
/// `log(sum(exp(x)))` along the given axes, or over all elements if none are given, without
/// overflow on the way.
///
/// `[1000, 1000]` gives 1000.693. An empty axis, or one that is all -inf, gives -inf with a
/// gradient of 0. Integers give float32. `keepdim` keeps each reduced axis, with size 1.
Tensor logsumexp(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// Turns scores into probabilities that sum to 1 along an axis: `exp(x) / sum(exp(x))`.
///
/// Large scores do not overflow. A row that is all -inf gives NaN.
Tensor softmax(const Tensor& x, int64_t axis);
/// The logarithm of `softmax` along an axis, accurate even where a probability is near 0 or 1.
Tensor log_softmax(const Tensor& x, int64_t axis);

}  // namespace upslope
