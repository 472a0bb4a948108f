// Where a native loop keeps what outlasts its body: in a register, or on the stack.
#pragma once

#include <map>

#include "kernels/cpu/fused/native/native_loop.h"
#include "kernels/cpu/fused/native/opcodes.h"

namespace upslope::cpu::x86 {

inline constexpr int64_t kVectorBytes = 32;

// The first three are the arguments. rax and the last vector register are scratch.
inline constexpr Gpr kPlaces = rdi;
inline constexpr Gpr kRowCount = rsi;
inline constexpr Gpr kColumnCount = rdx;
inline constexpr Gpr kRow = r8;
inline constexpr Gpr kColumn = rcx;
inline constexpr int kScratch = 15;

struct Frame {
  Frame(const VectorCode& code, std::span<const LoopPrefetch> prefetches);

  Opcode opcode(VectorOp op) const { return opcode_of(op, /*is_double=*/item_bytes == 8); }
  int place_of(int id) const { return static_cast<int>(body[id].immediate); }
  // Of the current column. It may lie in rax, so the next instruction must be the one that uses it.
  Operand address_of(Assembler& out, int place, int64_t item, int64_t offset) const;

  const std::vector<VectorInstruction>& body;
  int64_t item_bytes;
  std::vector<int> live;               // the instructions that have an effect
  std::vector<std::vector<int>> uses;  // of each instruction's result, in order

  // The code starts with a vector for each constant.
  std::map<int, Operand> constants;
  std::map<int, Operand> invariants;  // the constants again, and the broadcast elements
  // Each sum has several, to hide the latency of adding.
  std::map<int, std::vector<Operand>> accumulators;
  std::map<int, Operand> pointers;  // to each place's row
  Operand mask;                     // of the lanes of a row's last vector
  std::vector<Operand> spill_slots;
  int working_registers = kScratch;  // the first ones, which are the body's own
  int64_t stack_bytes = 0;
};

// Calls write(register), and has its result end up at `home`.
template <typename Write>
void write_to(Assembler& out, const Operand& home, const Write& write) {
  if (home.is_direct()) return write(home.base);
  write(kScratch);
  out.vector(kStore, kScratch, 0, home);
}

}  // namespace upslope::cpu::x86
