#include "kernels/cpu/fused/native/frame.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace upslope::cpu::x86 {
namespace {

constexpr Gpr kPointerRegisters[] = {r9, r10, r11, rbx, r12, r13, r14, r15};
// An instruction has up to three operands and a result.
constexpr int kMinWorkingRegisters = 4;
// Sums in memory are slow, so they keep this many registers even if the body must then spill.
constexpr int kMaxSumRegisters = 6;

bool is_invariant(VectorOp op) { return op == VectorOp::constant || op == VectorOp::broadcast; }

void find_uses(Frame& frame) {
  for (int id = std::ssize(frame.body) - 1; id >= 0; --id) {
    const VectorOp op = frame.body[id].op;
    if (frame.uses[id].empty() && op != VectorOp::store && op != VectorOp::sum) continue;
    frame.live.push_back(id);
    for (const int operand : frame.body[id].operands) frame.uses[operand].push_back(id);
  }
  std::ranges::reverse(frame.live);
  for (std::vector<int>& uses : frame.uses) std::ranges::reverse(uses);
}

// The most values that wait to be used at once, other than the invariants.
int peak_pressure(const Frame& frame) {
  std::vector<int> changes(frame.body.size() + 1, 0);
  for (const int id : frame.live) {
    const std::vector<int>& uses = frame.uses[id];
    if (uses.empty() || is_invariant(frame.body[id].op)) continue;
    ++changes[frame.body[id].op == VectorOp::load ? uses.front() : id];
    --changes[uses.back()];
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

Operand add_slot(Frame& frame) {
  return at(rsp, std::exchange(frame.stack_bytes, frame.stack_bytes + kVectorBytes));
}

void add_pointer(Frame& frame, int place) {
  if (frame.pointers.contains(place)) return;
  const size_t count = frame.pointers.size();
  frame.pointers[place] =
      count < std::size(kPointerRegisters) ? direct(kPointerRegisters[count]) : add_slot(frame);
}

// The registers that the body can spare go to the sums, and then to the invariants most used.
void place_vectors(Frame& frame, int pressure) {
  const int sums = std::ranges::count(frame.body, VectorOp::sum, &VectorInstruction::op);
  const int chains = sums == 1 ? 4 : std::max(kMaxSumRegisters / std::max(sums, 1), 1);
  const int needed = std::clamp(pressure + 2, kMinWorkingRegisters,
                                kScratch - std::min(sums * chains, kMaxSumRegisters));
  const auto has_spare = [&] { return frame.working_registers > needed; };
  const auto add_home = [&] {
    return has_spare() ? direct(--frame.working_registers) : add_slot(frame);
  };
  std::vector<int> invariants;
  for (const int id : frame.live) {
    const VectorOp op = frame.body[id].op;
    for (int i = 0; op == VectorOp::sum && i < chains; ++i)
      frame.accumulators[id].push_back(add_home());
    if (op == VectorOp::constant)
      frame.constants.emplace(id, in_code(std::ssize(frame.constants) * kVectorBytes));
    if (is_invariant(op)) invariants.push_back(id);
  }
  std::ranges::stable_sort(invariants, std::greater(),
                           [&](int id) { return frame.uses[id].size(); });
  for (const int id : invariants) {
    frame.invariants[id] =
        !has_spare() && frame.constants.contains(id) ? frame.constants[id] : add_home();
  }
}

}  // namespace

Frame::Frame(const VectorCode& code, std::span<const LoopPrefetch> prefetches)
    : body(code.instructions()),
      item_bytes(static_cast<int64_t>(item_size(code.compute()))),
      uses(body.size()) {
  find_uses(*this);
  const int pressure = peak_pressure(*this);
  place_vectors(*this, pressure);
  for (const int id : live) {
    if (body[id].op == VectorOp::load || body[id].op == VectorOp::store)
      add_pointer(*this, place_of(id));
  }
  for (const LoopPrefetch& prefetch : prefetches) add_pointer(*this, prefetch.place);
  mask = add_slot(*this);
  for (int i = 0; i < pressure; ++i) spill_slots.push_back(add_slot(*this));
}

Operand Frame::address_of(Assembler& out, int place, int64_t item, int64_t offset) const {
  const Operand& pointer = pointers.at(place);
  if (!pointer.is_direct()) out.mov(rax, pointer);
  return {Operand::Kind::indirect, pointer.is_direct() ? pointer.base : rax, offset, kColumn, item};
}

}  // namespace upslope::cpu::x86
