// The body of a loop over a row, in operations that are each about one AVX2 instruction. It gives
// the same bits as the scalar loops do, so no product is contracted into a sum.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "kernels/scalar_op.h"
#include "upslope/dtype.h"
#include "upslope/small_vector.h"

namespace upslope::cpu {

enum class VectorOp : uint8_t {
  constant,   // `immediate` has the bits of a lane
  broadcast,  // a row's one element. For this and the next three, `immediate` is the place
  load,       // it reads memory each time that its result is used
  store,
  sum,  // adds up a row, and adds that to the row's one element
  copy,
  sqrt,
  round,  // `immediate` is the mode
  round_to_float16,
  add,
  sub,
  mul,
  div,
  min,  // these two give the second operand if either is NaN
  max,
  bitwise_and,
  and_not,  // the second operand, where the first has no bits
  bitwise_or,
  bitwise_xor,
  add_integers,
  shift_right,
  compare,  // a mask; `immediate` is the predicate
  blend,    // the second operand where the third, a mask, holds; elsewhere the first
};

constexpr bool is_computed(VectorOp op) { return op >= VectorOp::copy; }

// Its result is known by its position.
struct VectorInstruction {
  VectorOp op;
  SmallVector<int, 3> operands;
  uint64_t immediate = 0;
};

class VectorCode {
 public:
  explicit VectorCode(DType compute) : compute_(compute) {}

  DType compute() const { return compute_; }
  const std::vector<VectorInstruction>& instructions() const { return instructions_; }

  // The others are left to their scalar loops.
  static bool can_apply(ScalarOp op);
  int apply(ScalarOp op, std::span<const int> operands);
  int round_to(DType half, int value);
  int constant(double number);
  int add(VectorOp op, const SmallVector<int, 3>& operands, uint64_t immediate = 0);

 private:
  int bits(uint64_t pattern);
  bool is_constant(int value, double number) const;
  // A number that is 1 where the mask holds, and elsewhere 0.
  int flag_of(int mask);
  int mask_of(int value);
  int select(int mask, int yes, int no);
  int extreme(VectorOp op, int a, int b);

  DType compute_;
  std::vector<VectorInstruction> instructions_;
  std::map<uint64_t, int> constants_;
  std::map<int, int> masks_;  // of flags
};

}  // namespace upslope::cpu
