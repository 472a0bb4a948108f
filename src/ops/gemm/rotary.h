#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Rotates the first pairs of each head of x, which is [batch, heads, length, width]. A pair is two
// neighbours if interleaved, or else one element from each half of the rotated part. The tables are
// [positions, pairs], and `positions` broadcasts to [batch, length].
Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        const Tensor& positions, bool is_interleaved);

}  // namespace upslope
