// Searches of sorted tensors, distinct values, and counts of them.
#pragma once

#include <optional>

#include "upslope/tensor.h"

namespace upslope {

/// For each value, the position at which it would go into a sorted sequence.
///
/// That is before any equal elements, or after them if `right` is true. The sequence is one vector,
/// or has a row for each row of the values. NaN goes last.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right);
/// Whether each of `elements` equals any of `test_elements`, as bools.
Tensor isin(const Tensor& x, const Tensor& candidates);

// The runs of equal rows in a matrix.
struct Runs {
  Tensor starts;
  Tensor lengths;
  Tensor numbers;  // for each row, which run it is in
};
Runs find_runs(const Tensor& rows);

struct DistinctValues {
  Tensor values;
  Tensor inverse;
  Tensor counts;
};

/// The distinct elements in ascending order, or the distinct slices along an axis.
///
/// `return_inverse` adds where each of the input's is in the result, and `return_counts` how often
/// each occurs; the result is then a tuple. Each NaN is distinct.
DistinctValues unique(const Tensor& x, std::optional<int64_t> axis);
/// As `unique`, but nothing is sorted and only neighbours are merged: `[2, 2, 1, 2]` gives
/// `[2, 1, 2]`.
DistinctValues unique_consecutive(const Tensor& x, std::optional<int64_t> axis);

/// How often each of 0, 1, 2... occurs in a vector of integers, up to the largest of them.
///
/// With `weights`, it is the sum of their weights. The result has at least `minlength` elements.
Tensor bincount(const Tensor& x, const Tensor& weights, Dim min_length);
/// How many elements lie in each of `bins` equal parts of the range from `min` to `max`.
///
/// If those are equal, the range is that of the elements. The counts have the input's type.
Tensor histc(const Tensor& x, int64_t bins, double lowest, double highest);

}  // namespace upslope
