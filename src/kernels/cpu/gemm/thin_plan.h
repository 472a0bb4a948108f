// How a thin product (thin.h) is computed: along which axis its vectors run, which operands are
// copied, and in what blocks. It depends on the layouts and the instruction set, never on threads.
#pragma once

#include "kernels/cpu/gemm/thin_loops.h"

namespace upslope::cpu {

enum ProductOperand : uint8_t { kA, kB, kC, kBias };

struct ThinPlan {
  DType dtype = DType::float32;
  PerAxis sizes{};
  std::array<PerAxis, 4> strides{};  // of each ProductOperand
  bool has_bias = false;

  // Whether it computes the transposed product, so that A is the second input and B the first.
  bool is_transposed = false;
  ProductAxis lanes = kK;
  ThinLoop loop = nullptr;
  std::array<bool, 3> is_buffered{};  // for A, B and C
  bool copies_bias = false;           // into C, since the loop cannot read it where it lies
  double cycles = 0;                  // an estimate

  // Whether the loop needs the operand's elements along that axis to be distinct in memory.
  bool spans(ProductOperand operand, ProductAxis axis) const {
    constexpr ProductAxis kLacks[] = {kN, kM, kK};
    return axis != kLacks[operand] && (axis == lanes || strides[operand][axis] != 0);
  }
};

// Completes a plan that has just its first four fields.
ThinPlan fastest_plan(const ThinPlan& product);

PerAxis block_sizes(const ThinPlan& plan);

}  // namespace upslope::cpu
