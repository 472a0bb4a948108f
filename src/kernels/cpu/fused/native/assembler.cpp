#include "kernels/cpu/fused/native/assembler.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace upslope::cpu::x86 {
namespace {

// The fourth bits of the register, the index and the base, which go in the prefix.
int high_bits(int reg, const Operand& operand) {
  return (reg >> 3) << 2 | (operand.index.value_or(rax) >> 3) << 1 | operand.base >> 3;
}

}  // namespace

void Assembler::append(uint64_t value, int64_t bytes) {
  for (; bytes > 0; --bytes, value >>= 8) bytes_.push_back(static_cast<std::byte>(value));
}

void Assembler::vector(Opcode opcode, int target, int first, const Operand& second,
                       std::optional<uint8_t> immediate) {
  add_vex(opcode, target, first, second, /*is_wide=*/true);
  add_modrm(target, second, immediate ? 1 : 0);
  if (immediate) append(*immediate, 1);
}

void Assembler::scalar(Opcode opcode, int target, int first, const Operand& second) {
  add_vex(opcode, target, first, second, /*is_wide=*/false);
  add_modrm(target, second);
}

void Assembler::bitwise_and(Gpr target, int8_t mask) {
  integer(0x83, 4, direct(target));
  append(mask, 1);
}

int64_t Assembler::jump_if(Condition condition, int64_t target) {
  append(0x800F | static_cast<int>(condition) << 8, 2);
  append(target - (position() + 4), 4);
  return position();
}

void Assembler::land(int64_t jump) {
  const auto distance = static_cast<int32_t>(position() - jump);
  std::memcpy(&bytes_[jump - 4], &distance, 4);
}

std::shared_ptr<const std::byte> Assembler::make_executable() const {
  const size_t size = bytes_.size();
  void* const pages =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  const std::shared_ptr<std::byte> code(static_cast<std::byte*>(pages),
                                        [size](std::byte* start) { munmap(start, size); });
  std::ranges::copy(bytes_, code.get());
  return mprotect(pages, size, PROT_READ | PROT_EXEC) == 0 ? code : nullptr;
}

void Assembler::add_vex(Opcode opcode, int target, int first, const Operand& second, bool is_wide) {
  append(0xC4, 1);
  append((~high_bits(target, second) & 7) << 5 | opcode.map, 1);
  append((~first & 15) << 3 | (is_wide ? 4 : 0) | opcode.prefix, 1);
  append(opcode.byte, 1);
}

void Assembler::integer(int opcode, int reg, const Operand& operand) {
  append(0x48 | high_bits(reg, operand), 1);
  if (opcode > 0xFF) append(opcode >> 8, 1);
  append(opcode, 1);
  add_modrm(reg, operand);
}

void Assembler::add_modrm(int reg, const Operand& operand, int immediate_bytes) {
  const auto fields = [&](int top, int middle, int bottom) {
    append(top << 6 | (middle & 7) << 3 | (bottom & 7), 1);
  };
  if (operand.is_direct()) return fields(3, reg, operand.base);
  if (operand.kind == Operand::Kind::code) {
    // Here rbp's number stands for the address of the next instruction.
    fields(0, reg, rbp);
    return append(operand.offset - (position() + 4 + immediate_bytes), 4);
  }
  // In ModRM, rsp's number says that a SIB byte follows, and in that, that there is no index.
  const bool is_near = operand.offset >= INT8_MIN && operand.offset <= INT8_MAX;
  fields(is_near ? 1 : 2, reg, rsp);
  fields(std::countr_zero(static_cast<uint64_t>(operand.scale)), operand.index.value_or(rsp),
         operand.base);
  append(operand.offset, is_near ? 1 : 4);
}

}  // namespace upslope::cpu::x86
