// Registers are allocated in one pass. When none is free, the value that is needed last gives way.
#include "kernels/cpu/fused/native/body.h"

#include <algorithm>
#include <utility>

namespace upslope::cpu::x86 {
namespace {

constexpr int kNobody = -1;
constexpr int kNever = INT32_MAX;

bool commutes(VectorOp op) {
  using enum VectorOp;
  return op == add || op == mul || op == bitwise_and || op == bitwise_or || op == bitwise_xor;
}

class BodyWriter {
 public:
  BodyWriter(Assembler& out, const Frame& frame, int vector, bool is_masked)
      : out_(out),
        frame_(frame),
        vector_(vector),
        is_masked_(is_masked),
        in_registers_(frame.working_registers, kNobody),
        in_slots_(frame.spill_slots.size(), kNobody) {}

  void write(int id) {
    now_ = id;
    const VectorInstruction& instruction = frame_.body[id];
    if (instruction.op == VectorOp::store) write_store(to_register(instruction.operands[0]));
    if (instruction.op == VectorOp::sum) write_sum(to_register(instruction.operands[0]));
    if (is_computed(instruction.op)) write_operation(instruction);
  }

 private:
  void write_store(int source) {
    if (is_masked_) out_.vector(kLoad, kScratch, 0, frame_.mask);
    out_.vector(is_masked_ ? kMaskedStore : kStore, source, is_masked_ ? kScratch : 0,
                address_of(now_));
  }

  void write_sum(int terms) {
    if (is_masked_) {
      out_.vector(frame_.opcode(VectorOp::bitwise_and), kScratch, terms, frame_.mask);
      terms = kScratch;
    }
    const std::vector<Operand>& sums = frame_.accumulators.at(now_);
    const Operand& sum = sums[vector_ % sums.size()];
    write_to(out_, sum, [&](int to) { out_.vector(frame_.opcode(VectorOp::add), to, terms, sum); });
  }

  // Only the second source, or a lone one, can be memory.
  void write_operation(VectorInstruction instruction) {
    const VectorOp op = instruction.op;
    SmallVector<int, 3>& operands = instruction.operands;
    if (commutes(op) && !register_of(operands[0])) std::swap(operands[0], operands[1]);
    std::optional<uint8_t> immediate;
    if (op == VectorOp::round || op == VectorOp::compare) immediate = instruction.immediate;
    if (op == VectorOp::blend) immediate = to_register(operands[2]) << 4;
    const int first = operands.size() > 1 ? to_register(operands[0]) : 0;
    const int last = operands[operands.size() > 1 ? 1 : 0];
    if (op == VectorOp::round_to_float16) {
      out_.vector(kToFloat16, to_register(last), 0, direct(kScratch), /*to nearest*/ 0);
      return out_.vector(kFromFloat16, take_register(now_, now_ + 1), 0, direct(kScratch));
    }
    if (is_load(last) && (is_masked_ || next_use(last, now_ + 1) != kNever)) to_register(last);
    const std::optional<int> second = register_of(last);
    const int target = take_register(now_, now_ + 1);
    out_.vector(frame_.opcode(op), target, first, second ? direct(*second) : memory_of(last),
                immediate);
  }

  bool is_load(int id) const { return frame_.body[id].op == VectorOp::load; }

  int next_use(int id, int from) const {
    if (id == kNobody) return kNever;
    const auto found = std::ranges::lower_bound(frame_.uses[id], from);
    return found == frame_.uses[id].end() ? kNever : *found;
  }

  static std::optional<int> find(const std::vector<int>& holders, int id) {
    const auto found = std::ranges::find(holders, id);
    return found == holders.end() ? std::nullopt : std::optional<int>(found - holders.begin());
  }

  std::optional<int> register_of(int id) const {
    const auto home = frame_.invariants.find(id);
    if (home != frame_.invariants.end() && home->second.is_direct()) return home->second.base;
    return find(in_registers_, id);
  }

  // For a load or a store.
  Operand address_of(int id) {
    return frame_.address_of(out_, frame_.place_of(id), frame_.item_bytes, vector_ * kVectorBytes);
  }

  Operand memory_of(int id) {
    if (is_load(id)) return address_of(id);
    const std::optional<int> slot = find(in_slots_, id);
    return slot ? frame_.spill_slots[*slot] : frame_.invariants.at(id);
  }

  int to_register(int id) {
    if (const std::optional<int> held = register_of(id)) return *held;
    const int target = take_register(id, now_);
    const bool is_masked = is_masked_ && is_load(id);
    if (is_masked) out_.vector(kLoad, target, 0, frame_.mask);
    out_.vector(is_masked ? kMaskedLoad : kLoad, target, is_masked ? target : 0, memory_of(id));
    return target;
  }

  // Of the values in registers, only the uses from that instruction on count.
  int take_register(int id, int from) {
    const auto chosen = std::ranges::max_element(
        in_registers_, {}, [&](int holder) { return next_use(holder, from); });
    const int target = static_cast<int>(chosen - in_registers_.begin());
    const int evicted = std::exchange(*chosen, id);
    if (next_use(evicted, from) != kNever && is_computed(frame_.body[evicted].op) &&
        !find(in_slots_, evicted)) {
      const auto slot =
          std::ranges::find(in_slots_, kNever, [&](int holder) { return next_use(holder, now_); });
      *slot = evicted;
      out_.vector(kStore, target, 0, frame_.spill_slots[slot - in_slots_.begin()]);
    }
    return target;
  }

  Assembler& out_;
  const Frame& frame_;
  int vector_;
  bool is_masked_;
  int now_ = 0;  // the instruction that is being written
  std::vector<int> in_registers_;
  std::vector<int> in_slots_;
};

}  // namespace

void write_body(Assembler& out, const Frame& frame, int vector, bool is_masked) {
  BodyWriter writer(out, frame, vector, is_masked);
  for (const int id : frame.live) writer.write(id);
}

}  // namespace upslope::cpu::x86
