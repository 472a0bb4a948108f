// From a mask to positions, and from those to coordinates. The operands are contiguous.
#pragma once

#include <span>

#include "kernels/kernel.h"

namespace upslope::cpu {

int64_t count_true(std::span<const std::byte> mask);

// The positions of a mask's true elements, as many as the output holds. Zeros fill any rest.
KernelPtr prepare_nonzero(const Operands& operands);

// The coordinates of row-major positions in `sizes`, none of which is 0. The output has an axis
// more than the input, first or last, with an entry for each size.
KernelPtr prepare_unravel(const Operands& operands, const Ints& sizes, bool is_axis_last);

}  // namespace upslope::cpu
