// The AVX2 instructions that native loops use. Those that only move bits serve both float types.
#pragma once

#include <algorithm>

#include "kernels/cpu/fused/native/assembler.h"
#include "kernels/cpu/fused/native/vector_code.h"

namespace upslope::cpu::x86 {

inline constexpr Opcode kLoad{Opcode::kNone, Opcode::k0F, 0x10};
inline constexpr Opcode kStore{Opcode::kNone, Opcode::k0F, 0x11};
inline constexpr Opcode kMaskedLoad{Opcode::k66, Opcode::k0F38, 0x2C};
inline constexpr Opcode kMaskedStore{Opcode::k66, Opcode::k0F38, 0x2E};
inline constexpr Opcode kBroadcastFloat{Opcode::k66, Opcode::k0F38, 0x18};
inline constexpr Opcode kGreaterIntegers{Opcode::k66, Opcode::k0F, 0x66};
inline constexpr Opcode kPermuteHalves{Opcode::k66, Opcode::k0F3A, 0x06};
inline constexpr Opcode kPermuteInHalves{Opcode::k66, Opcode::k0F3A, 0x04};
inline constexpr Opcode kToFloat16{Opcode::k66, Opcode::k0F3A, 0x1D};
inline constexpr Opcode kFromFloat16{Opcode::k66, Opcode::k0F38, 0x13};

constexpr Opcode opcode_of(VectorOp op, bool is_double) {
  using enum VectorOp;
  const auto typed = [&](uint8_t byte) {
    return Opcode{is_double ? Opcode::k66 : Opcode::kNone, Opcode::k0F, byte};
  };
  // The opcode for float64 is the next one.
  const auto paired = [&](Opcode::Map map, uint8_t byte) {
    return Opcode{Opcode::k66, map, static_cast<uint8_t>(byte + (is_double ? 1 : 0))};
  };
  const std::pair<VectorOp, Opcode> table[] = {
      {copy, kLoad},
      {sqrt, typed(0x51)},
      {bitwise_and, typed(0x54)},
      {and_not, typed(0x55)},
      {bitwise_or, typed(0x56)},
      {bitwise_xor, typed(0x57)},
      {add, typed(0x58)},
      {mul, typed(0x59)},
      {sub, typed(0x5C)},
      {min, typed(0x5D)},
      {div, typed(0x5E)},
      {max, typed(0x5F)},
      {compare, typed(0xC2)},
      {broadcast, paired(Opcode::k0F38, 0x18)},
      {round, paired(Opcode::k0F3A, 0x08)},
      {blend, {Opcode::k66, Opcode::k0F3A, 0x4A}},
      {add_integers, {Opcode::k66, Opcode::k0F, 0xFE}},
      {shift_right, {Opcode::k66, Opcode::k0F38, 0x45}},
  };
  return std::ranges::find(table, op, &std::pair<VectorOp, Opcode>::first)->second;
}

}  // namespace upslope::cpu::x86
