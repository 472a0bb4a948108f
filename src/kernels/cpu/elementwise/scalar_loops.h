#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/scalar_op.h"
#include "upslope/dtype.h"

namespace upslope::cpu {

struct LoopOperand {
  const std::byte* data;
  int64_t row_bytes;
  bool is_broadcast;  // each row is one element, which stands for all its columns
};

struct LoopTarget {
  std::byte* data;
  int64_t row_bytes;
  int64_t rows;
  int64_t columns;
};

// Applies one scalar operation, and meanwhile prefetches as many elements at `upcoming`, unless
// that is null.
using ScalarLoop = void (*)(const LoopOperand* operands, const LoopTarget& target,
                            const std::byte* upcoming);

// The arrays are indexed by ScalarOp, and hold null where there is no loop.
struct ScalarLoops {
  std::array<ScalarLoop, kScalarOps.size()> plain;
  // where(a op b, c, d) in one pass, for eq, lt and le.
  std::array<ScalarLoop, kScalarOps.size()> selecting;
  // From this length on, the part of a vector at the end of a row adds little to the row's cost.
  int64_t long_row_bytes;
};

// For a compute type; or for bool, 16-bit floats, int8, uint8, int16 or int32, which have only some
// of the loops. A target without vectors gives null for those.
const ScalarLoops* scalar_loops(DType compute);
// The part of it for bool and 16-bit floats.
const ScalarLoops* packed_loops(DType compute);

}  // namespace upslope::cpu
