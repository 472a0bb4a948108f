// The vector loops of thin products (thin.h). Each multiplies one block, with nothing packed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "upslope/dtype.h"

namespace upslope::cpu {

// C[batch, m, n] is the sum over k of A[batch, m, k] * B[batch, k, n].
enum ProductAxis : uint8_t { kBatch, kM, kN, kK };
// A size or a stride for each of those. An operand's stride is 0 along the axis that it lacks.
using PerAxis = std::array<int64_t, 4>;

struct ThinOperand {
  std::byte* data = nullptr;
  PerAxis strides{};  // in elements
  // Memory may be read up to here, so a row's last few elements can be loaded as a whole vector.
  const std::byte* end = nullptr;
};

struct ThinBlock {
  PerAxis sizes{};
  ThinOperand a;
  ThinOperand b;
  ThinOperand c;
  // What the sums are added to, unless its data is null: a bias, or C itself for a later part of K.
  ThinOperand base;
};

using ThinLoop = void (*)(const ThinBlock& block);

// The type that products of `dtype` are summed in. Integers wrap, and so need no wider one.
DType sum_type(DType dtype);

// The loop whose vectors run along `lanes`, which is kK, kN or kBatch. The operands that have that
// axis need a stride of 1 there. All but B are of sum_type(b). Null if B must be converted to that
// type first: only some loops read 16-bit floats.
ThinLoop thin_loop(ProductAxis lanes, DType b);

}  // namespace upslope::cpu
