#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/scalar_op.h"
#include "upslope/dtype.h"

namespace upslope::cpu {

// Element i is data[i & mask]. With a mask of zero, data holds one vector of equal values.
struct LoopOperand {
  const std::byte* data;
  int64_t mask;
};

// Applies one scalar operation to `count` elements, and meanwhile prefetches as many at `upcoming`.
using ScalarLoop = void (*)(const LoopOperand* operands, std::byte* out, int64_t count,
                            const std::byte* upcoming);
using ScalarLoops = std::array<ScalarLoop, kScalarOps.size()>;

// Indexed by ScalarOp; null where an operation is not defined on `compute`.
const ScalarLoops& scalar_loops(DType compute);

}  // namespace upslope::cpu
