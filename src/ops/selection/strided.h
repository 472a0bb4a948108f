// Views that no slice, reshape or permutation gives.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// A view in which some leading axes of the input are replaced by new ones, of sizes `shape`. Its
// first element is at `starts`, and `steps` has a row for each new axis: how far one step along it
// moves along each of the old ones. `overlaps` is set if two of its elements may be the same.
//
// Only eager code has such a view. A graph gets its body, a gather, so no file holds it.
extern const Op kStridedOp;

// The indices for gather_slices() or scatter_slices() that those attributes stand for.
Tensors strided_indices(const Attrs& attrs);

// Whether two positions may be one element in memory. It is true of some rare layouts whose axes
// interleave without meeting.
bool may_overlap_itself(const Layout& layout);

/// A view of each window of `size` elements along an axis, with their starts `step` apart.
///
/// That axis then counts the windows, and a new last axis runs along each. If the windows overlap,
/// clone the result before writing to it.
Tensor sliding_windows(const Tensor& x, int64_t axis, Dim size, int64_t step);

// A view of a vector with any sizes and strides, whose first element is at `start`.
Tensor strided_view(const Tensor& vector, const Ints& sizes, const Ints& strides, int64_t start);

}  // namespace upslope
