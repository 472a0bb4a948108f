#pragma once

#include "kernels/cpu/elementwise/scalar_loops.h"
#include "kernels/program.h"

namespace upslope::cpu {

// Two operations in one pass, which rounds just as two passes would: `outer` has the result of
// `inner` as its operand number `place`. The loop takes inner's operands, and then outer's others.
// A `where` counts as where(a < b, c, d), with four operands. Null if there is no such loop.
//
// Program::assign_registers must know which operations have one.
ScalarLoop paired_loop(DType compute, ScalarOp outer, ScalarOp inner, int place);

// The Huber loss of (x, target, delta). It reads its error twice, so its operations do not pair,
// and it has one loop for all of them, which takes those three inputs. That too may be null.
const ProgramPtr& huber_program();
ScalarLoop huber_loop(DType compute);

}  // namespace upslope::cpu
