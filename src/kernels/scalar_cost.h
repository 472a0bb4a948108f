#pragma once

#include "kernels/scalar_op.h"

namespace upslope {

// About how many cycles the CPU takes for a vector of float32, measured with AVX-512.
constexpr int cycles_of(ScalarOp op) {
  using enum ScalarOp;
  if (info(op).arity == 0) return 0;
  if (op == div || op == sqrt) return 5;
  if (op == exp) return 8;
  for (const ScalarOp slow : {expm1, log, log1p, tanh, sigmoid, silu, gelu, erf}) {
    if (op == slow) return 13;
  }
  for (const ScalarOp slowest : {sin, cos, atan, pow, floor_divide, remainder, fmod}) {
    if (op == slowest) return 25;
  }
  return 1;
}

}  // namespace upslope
