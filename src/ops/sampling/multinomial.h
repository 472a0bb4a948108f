#pragma once

#include "upslope/tensor.h"

namespace upslope {

/// Draws `num_samples` indices from a vector of weights, or from each row of a matrix, as int64.
///
/// The weights need not add up to 1. Without `replacement` no index is drawn twice, and those of
/// weight 0 come only once all others have.
Tensor multinomial(const Tensor& weights, Dim count, bool replacement);

}  // namespace upslope
