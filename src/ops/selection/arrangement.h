// Operators that shift, repeat, cut and broadcast whole slices.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "upslope/tensor.h"

namespace upslope {

// movedim() for several axes at once. `op` starts the message of an error.
Tensor move_axes(std::string_view op, const Tensor& x, const Ints& from, const Ints& to);

/// A copy that is shifted along each of the given axes, with what falls off one end put back at
/// the other: `[1, 2, 3]` by 1 gives `[3, 1, 2]`.
///
/// With no axes, the elements are shifted in row-major order.
Tensor roll(const Tensor& x, const Shape& shifts, const Ints& axes);

/// Views of the tensors, each expanded to the shape that they all broadcast to.
std::vector<Tensor> broadcast_tensors(const std::vector<Tensor>& tensors);
/// Views of some vectors, each expanded to a grid that has an axis for each of them.
///
/// With an `indexing` of 'ij', the default, the i-th vector runs along axis i. 'xy' swaps the first
/// two axes.
std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, std::string_view indexing);

/// Cuts the input along an axis into views: before each of some positions, or into a number of
/// parts whose lengths differ by at most 1, with the longer ones first.
std::vector<Tensor> tensor_split(const Tensor& x, const Shape& cuts, int64_t axis);
// The cuts for that number of parts.
Shape even_cuts(Dim length, int64_t parts);

// Each position of a vector of counts, as often as its count says: [2, 0, 1] gives [0, 0, 2].
// `total`, if given, is their sum, which then need not be read.
Tensor repeated_positions(const Tensor& counts, std::optional<Dim> total);

}  // namespace upslope
