// Kernels that walk each row in order. Their operands are contiguous and of a compute type.
#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The positions of each row's first elements in sorted order. It is stable, and NaN is the largest.
KernelPtr prepare_argsort(const Operands& operands, bool descending);

KernelPtr prepare_scan(const Operands& operands, ScanKind kind);

// The positions of a mask's true elements, as many as the output holds. Zeros fill any rest.
KernelPtr prepare_nonzero(const Operands& operands);

// See non_max_suppression.
KernelPtr prepare_nms(const Operands& operands);

}  // namespace upslope::cpu
