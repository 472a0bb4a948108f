// Encodes the few forms of x86-64 instruction that a fused loop needs, and makes them executable.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace upslope::cpu::x86 {

enum Gpr : uint8_t { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15 };

// What an instruction's ModRM byte names: a register of either kind, or memory.
struct Operand {
  enum class Kind : uint8_t { direct, indirect, code };
  Kind kind = Kind::direct;
  int base = 0;
  int64_t offset = 0;  // from `base`, or from the start of the code
  std::optional<Gpr> index;
  int64_t scale = 1;

  bool is_direct() const { return kind == Kind::direct; }
};

inline Operand direct(int number) { return {.base = number}; }
inline Operand at(Gpr base, int64_t offset = 0) { return {Operand::Kind::indirect, base, offset}; }

inline Operand in_code(int64_t offset) { return {.kind = Operand::Kind::code, .offset = offset}; }

// Of an instruction with a VEX prefix.
struct Opcode {
  enum Prefix : uint8_t { kNone, k66, kF3, kF2 };
  enum Map : uint8_t { k0F = 1, k0F38, k0F3A };

  Prefix prefix;
  Map map;
  uint8_t byte;
};

enum class Condition : uint8_t { less = 0xC, greater_or_equal, less_or_equal, greater };

class Assembler {
 public:
  int64_t position() const { return std::ssize(bytes_); }
  void append(uint64_t value, int64_t bytes);

  // An instruction on 256-bit registers. `first` is 0 if it has only one source.
  void vector(Opcode opcode, int target, int first, const Operand& second,
              std::optional<uint8_t> immediate = {});
  // The same on the first lane.
  void scalar(Opcode opcode, int target, int first, const Operand& second);

  // These are on 64-bit integers.
  void mov(Gpr target, const Operand& source) { integer(0x8B, target, source); }
  void mov(const Operand& target, Gpr source) { integer(0x89, source, target); }
  void lea(Gpr target, const Operand& address) { integer(0x8D, target, address); }
  void add(Gpr target, const Operand& source) { integer(0x03, target, source); }
  void imul(Gpr target, const Operand& source) { integer(0x0FAF, target, source); }
  void cmp(Gpr left, Gpr right) { integer(0x3B, left, direct(right)); }
  void clear(Gpr target) { integer(0x33, target, direct(target)); }
  void bitwise_and(Gpr target, int8_t mask);
  void push(Gpr source) { integer(0xFF, 6, direct(source)); }
  void pop(Gpr target) { integer(0x8F, 0, direct(target)); }
  void prefetcht1(const Operand& address) { integer(0x0F18, 2, address); }
  void endbr64() { append(0xFA1E0FF3, 4); }
  void vzeroupper() { append(0x77F8C5, 3); }
  void ret() { append(0xC3, 1); }

  // Returns the position after it, for `land`, which makes it go to the position reached by then.
  int64_t jump_if(Condition condition, int64_t target = 0);
  void land(int64_t jump);

  // A copy in pages that can be run and not written. Null if the system does not allow that.
  std::shared_ptr<const std::byte> make_executable() const;

 private:
  void add_vex(Opcode opcode, int target, int first, const Operand& second, bool is_wide);
  void integer(int opcode, int reg, const Operand& operand);
  void add_modrm(int reg, const Operand& operand, int immediate_bytes = 0);

  std::vector<std::byte> bytes_;
};

}  // namespace upslope::cpu::x86
