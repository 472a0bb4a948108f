#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/scalar_op.h"
#include "upslope/dtype.h"

namespace upslope::cpu {

// Element i of a row is data[i & mask]. The mask is -1 for an ordinary operand. It is 0 for a
// broadcast one, whose row is a single vector of equal values.
struct LoopOperand {
  const std::byte* data;
  int64_t row_bytes;
  int64_t mask;

  LoopOperand row(int64_t index) const { return {data + index * row_bytes, row_bytes, mask}; }
};

struct LoopTarget {
  std::byte* data;
  int64_t row_bytes;
  int64_t rows;
  int64_t columns;
};

// Applies one scalar operation, and meanwhile prefetches as many elements at `upcoming`.
using ScalarLoop = void (*)(const LoopOperand* operands, const LoopTarget& target,
                            const std::byte* upcoming);
using ScalarLoops = std::array<ScalarLoop, kScalarOps.size()>;

// Indexed by ScalarOp; null where an operation is not defined on `compute`.
const ScalarLoops& scalar_loops(DType compute);

}  // namespace upslope::cpu
