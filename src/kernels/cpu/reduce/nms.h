#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// What a box's two pairs of numbers are.
enum class BoxFormat : uint8_t { lower_and_upper_corner, opposite_corners, center_and_size };

// See non_max_suppression. The operands are contiguous. No more boxes are chosen than a row of the
// output holds.
KernelPtr prepare_nms(const Operands& operands, BoxFormat format);

}  // namespace upslope::cpu
