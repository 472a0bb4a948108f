#include "kernels/cpu/fused/native/vector_code.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace upslope::cpu {
namespace {

using enum VectorOp;

// The immediates of vcmpps, and of vroundps with its exception turned off.
enum Predicate : uint8_t { kEqual, kLess, kLessOrEqual, kUnordered, kNotEqual };
enum Rounding : uint8_t { kNearest = 8, kDown, kUp, kTowardZero };

struct Form {
  ScalarOp scalar;
  VectorOp op;
  uint8_t immediate = 0;
};

constexpr Form kForms[] = {
    {ScalarOp::input, copy},
    {ScalarOp::neg, bitwise_xor},
    {ScalarOp::abs, and_not},
    {ScalarOp::sign, blend},
    {ScalarOp::relu, max},
    {ScalarOp::floor, VectorOp::round, kDown},
    {ScalarOp::ceil, VectorOp::round, kUp},
    {ScalarOp::round, VectorOp::round, kNearest},
    {ScalarOp::trunc, VectorOp::round, kTowardZero},
    {ScalarOp::sqrt, VectorOp::sqrt},
    {ScalarOp::add, add},
    {ScalarOp::sub, sub},
    {ScalarOp::mul, mul},
    {ScalarOp::div, VectorOp::div},
    {ScalarOp::minimum, min},
    {ScalarOp::maximum, max},
    {ScalarOp::eq, compare, kEqual},
    {ScalarOp::ne, compare, kNotEqual},
    {ScalarOp::lt, compare, kLess},
    {ScalarOp::le, compare, kLessOrEqual},
    {ScalarOp::where, blend},
};

uint64_t bits_of(double number, DType compute) {
  return compute == DType::float32 ? std::bit_cast<uint32_t>(static_cast<float>(number))
                                   : std::bit_cast<uint64_t>(number);
}

}  // namespace

bool VectorCode::can_apply(ScalarOp op) {
  return std::ranges::count(kForms, op, &Form::scalar) > 0;
}

int VectorCode::apply(ScalarOp op, std::span<const int> operands) {
  const Form& form = *std::ranges::find(kForms, op, &Form::scalar);
  const int a = operands.front();
  const int b = operands.back();
  // Logic on comparisons reaches here as arithmetic on their flags.
  if ((op == ScalarOp::mul || op == ScalarOp::maximum) && masks_.contains(a) && masks_.contains(b))
    return flag_of(add(op == ScalarOp::mul ? bitwise_and : bitwise_or, {masks_[a], masks_[b]}));
  switch (op) {
    case ScalarOp::neg:
    case ScalarOp::abs:
      return add(form.op, {constant(-0.0), a});
    case ScalarOp::sign: {
      const int below = select(add(compare, {a, constant(0)}, kLess), constant(-1), a);
      return select(add(compare, {constant(0), a}, kLess), constant(1), below);
    }
    case ScalarOp::relu:
      return add(max, {constant(0), a});
    case ScalarOp::minimum:
    case ScalarOp::maximum:
      return extreme(form.op, a, b);
    case ScalarOp::where:
      return select(mask_of(a), operands[1], b);
    default:
      const int result = add(form.op, {operands.begin(), operands.end()}, form.immediate);
      return form.op == compare ? flag_of(result) : result;
  }
}

// For bfloat16, a tie goes to the even neighbour.
int VectorCode::round_to(DType half, int value) {
  if (half == DType::float16) return add(round_to_float16, {value});
  const int is_odd = add(bitwise_and, {add(shift_right, {value, bits(16)}), bits(1)});
  const int raised = add(add_integers, {add(add_integers, {is_odd, bits(0x7FFF)}), value});
  return select(add(compare, {value, value}, kUnordered), value,
                add(bitwise_and, {raised, bits(0xFFFF0000)}));
}

int VectorCode::constant(double number) { return bits(bits_of(number, compute_)); }

int VectorCode::add(VectorOp op, const SmallVector<int, 3>& operands, uint64_t immediate) {
  instructions_.push_back({op, operands, immediate});
  return static_cast<int>(instructions_.size() - 1);
}

int VectorCode::bits(uint64_t pattern) {
  const auto [entry, is_new] = constants_.try_emplace(pattern);
  if (is_new) entry->second = add(VectorOp::constant, {}, pattern);
  return entry->second;
}

bool VectorCode::is_constant(int value, double number) const {
  return instructions_[value].op == VectorOp::constant &&
         instructions_[value].immediate == bits_of(number, compute_);
}

int VectorCode::flag_of(int mask) {
  const int flag = add(bitwise_and, {mask, constant(1)});
  masks_[flag] = mask;
  return flag;
}

int VectorCode::mask_of(int value) {
  const auto found = masks_.find(value);
  return found != masks_.end() ? found->second : add(compare, {value, constant(0)}, kNotEqual);
}

int VectorCode::select(int mask, int yes, int no) {
  if (is_constant(no, 0)) return add(bitwise_and, {mask, yes});
  return is_constant(yes, 0) ? add(and_not, {mask, no}) : add(blend, {no, yes, mask});
}

// NaN if either is. A mask with all its bits set is a NaN.
int VectorCode::extreme(VectorOp op, int a, int b) {
  const int result = add(op, {b, a});
  const uint64_t size = instructions_[b].immediate & ~bits_of(-0.0, compute_);
  if (instructions_[b].op == VectorOp::constant && size <= bits_of(INFINITY, compute_))
    return result;
  return add(bitwise_or, {result, add(compare, {b, b}, kUnordered)});
}

}  // namespace upslope::cpu
