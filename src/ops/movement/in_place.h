// Indexing that changes its source. It is for eager code on the CPU, and autograd does not see it.
#pragma once

#include "ops/movement/movement.h"

namespace upslope {

// Whether the functions below may be called on these tensors.
bool can_index_in_place(TensorSpan tensors);

// Leaves the result in the source. No other input may overlap the source. If
// it throws, it has written nothing.
void scatter_in_place(const Scatter& scatter);

// gather_slices(), which leaves zeros in the source. Of the slices that name one place, the last
// gets its values and the others get zeros. The indices are int64.
Tensor take_slices(const Tensor& source, TensorSpan indices);

}  // namespace upslope
