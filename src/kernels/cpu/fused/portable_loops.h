#pragma once

#include "kernels/cpu/elementwise/scalar_loops.h"
#include "kernels/cpu/fused/lowering.h"

namespace upslope::cpu {

// The loop that runs an operation outside a native loop. For one that accumulates, the second
// operand is the result; `sums_rows` says that it has one element for each row.
ScalarLoop portable_loop(const TileOperation& operation, bool sums_rows, DType compute);

}  // namespace upslope::cpu
