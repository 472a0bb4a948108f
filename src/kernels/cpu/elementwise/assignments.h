#pragma once

#include <span>

#include "kernels/cpu/elementwise/evaluator.h"

namespace upslope::cpu {

// operands[target] = program(operands...)
struct Assignment {
  int target;
  ProgramPtr program;
};

// Runs the assignments in order, a tile at a time, so that each operand passes through memory once.
// An operand is one row of `count` elements; a column stride of 0 makes it a scalar.
void run_assignments(std::span<const Assignment> assignments, DType compute, const DTypes& dtypes,
                     const Tiles& operands, int64_t count);

}  // namespace upslope::cpu
