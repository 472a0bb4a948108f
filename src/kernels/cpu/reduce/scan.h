#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// A scan along the last axis, of a compute type. Any strides will do.
KernelPtr prepare_scan(const Operands& operands, ScanKind kind);

}  // namespace upslope::cpu
