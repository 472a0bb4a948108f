// The code is AVX2, also on a CPU with AVX-512: such loops are bound by memory, and the costly
// functions are left to the scalar loops, which use the widest vectors.
//
//   for each row:
//     find its places, broadcast its elements, and clear its sums
//     the body 8 times for each block; once for each vector that is left; and once under a mask
//     add up the sums' lanes
#include "kernels/cpu/fused/native_loop.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/fused/x86_assembler.h"
#include "kernels/cpu/simd/targets.h"

namespace upslope::cpu {
namespace {

using namespace x86;

constexpr int64_t kVectorBytes = 32;
constexpr int kBlockVectors = kLoopBlockBytes / kVectorBytes;

// The first three are the arguments. rax and the last vector register are scratch.
constexpr Gpr kPlaces = rdi;
constexpr Gpr kRowCount = rsi;
constexpr Gpr kColumnCount = rdx;
constexpr Gpr kRow = r8;
constexpr Gpr kColumn = rcx;
constexpr Gpr kPointers[] = {r9, r10, r11, rbx, r12, r13, r14, r15};
constexpr std::array kCalleeSaved{rbx, r12, r13, r14, r15, rbp};
constexpr int kScratch = 15;

constexpr Opcode kLoad{Opcode::kNone, Opcode::k0F, 0x10};
constexpr Opcode kStore{Opcode::kNone, Opcode::k0F, 0x11};
constexpr Opcode kMaskedLoad{Opcode::k66, Opcode::k0F38, 0x2C};
constexpr Opcode kMaskedStore{Opcode::k66, Opcode::k0F38, 0x2E};
constexpr Opcode kBroadcastFloat{Opcode::k66, Opcode::k0F38, 0x18};
constexpr Opcode kGreaterIntegers{Opcode::k66, Opcode::k0F, 0x66};
constexpr Opcode kPermuteHalves{Opcode::k66, Opcode::k0F3A, 0x06};
constexpr Opcode kPermuteInHalves{Opcode::k66, Opcode::k0F3A, 0x04};
constexpr Opcode kToFloat16{Opcode::k66, Opcode::k0F3A, 0x1D};
constexpr Opcode kFromFloat16{Opcode::k66, Opcode::k0F38, 0x13};

Opcode opcode_of(VectorOp op, bool is_double) {
  const auto packed = [&](uint8_t byte) {
    return Opcode{is_double ? Opcode::k66 : Opcode::kNone, Opcode::k0F, byte};
  };
  // clang-format off
  switch (op) {
    case VectorOp::sqrt: return packed(0x51);
    case VectorOp::bitwise_and: return packed(0x54);
    case VectorOp::and_not: return packed(0x55);
    case VectorOp::bitwise_or: return packed(0x56);
    case VectorOp::bitwise_xor: return packed(0x57);
    case VectorOp::add: return packed(0x58);
    case VectorOp::mul: return packed(0x59);
    case VectorOp::sub: return packed(0x5C);
    case VectorOp::min: return packed(0x5D);
    case VectorOp::div: return packed(0x5E);
    case VectorOp::max: return packed(0x5F);
    case VectorOp::compare: return packed(0xC2);
    case VectorOp::add_integers: return {Opcode::k66, Opcode::k0F, 0xFE};
    case VectorOp::shift_right: return {Opcode::k66, Opcode::k0F38, 0x45};
    case VectorOp::blend: return {Opcode::k66, Opcode::k0F3A, 0x4A};
    case VectorOp::broadcast: return {Opcode::k66, Opcode::k0F38, is_double ? uint8_t{0x19} : uint8_t{0x18}};
    case VectorOp::round: return {Opcode::k66, Opcode::k0F3A, is_double ? uint8_t{0x09} : uint8_t{0x08}};
    default: return kLoad;
  }
  // clang-format on
}

bool is_invariant(VectorOp op) { return op == VectorOp::constant || op == VectorOp::broadcast; }

bool commutes(VectorOp op) {
  using enum VectorOp;
  return op == add || op == mul || op == bitwise_and || op == bitwise_or || op == bitwise_xor;
}

class LoopWriter {
 public:
  LoopWriter(const VectorCode& code, std::span<const LoopPrefetch> prefetches)
      : body_(code.instructions()),
        prefetches_(prefetches),
        item_(static_cast<int64_t>(item_size(code.compute()))),
        values_(body_.size()) {
    find_uses();
    choose_homes();
  }

  // The constants come first. Returns where the function starts.
  int64_t write() {
    const Operand lane_numbers = write_constants();
    const int64_t entry = out_.position();
    out_.endbr64();
    for (const Gpr saved : kCalleeSaved) out_.push(saved);
    out_.mov(rbp, direct(rsp));
    out_.lea(rsp, at(rsp, -frame_bytes_));
    out_.bitwise_and(rsp, -kVectorBytes);
    write_setup(lane_numbers);

    out_.clear(kRow);
    const int64_t row_start = out_.position();
    start_row();
    out_.clear(kColumn);
    write_vectors(kBlockVectors);
    write_vectors(1);
    out_.cmp(kColumn, kColumnCount);
    const int64_t is_done = out_.jump_if(Condition::greater_or_equal);
    write_body(0, /*is_masked=*/true);
    out_.land(is_done);
    finish_sums();
    out_.lea(kRow, at(kRow, 1));
    out_.cmp(kRow, kRowCount);
    out_.jump_if(Condition::less, row_start);

    out_.vzeroupper();
    out_.mov(rsp, direct(rbp));
    for (size_t i = kCalleeSaved.size(); i-- > 0;) out_.pop(kCalleeSaved[i]);
    out_.ret();
    return entry;
  }

  const Assembler& assembler() const { return out_; }

 private:
  static constexpr int kNever = INT32_MAX;

  struct Value {
    std::vector<int> uses;  // in order
    // An invariant's register or memory. For a result, where it is spilled.
    Operand home;
    SmallVector<Operand, 4> accumulators;  // of a sum; several, to hide the latency of adding
    bool is_spilled = false;
  };

  bool is_live(int id) const {
    return !values_[id].uses.empty() || body_[id].op == VectorOp::store ||
           body_[id].op == VectorOp::sum;
  }
  int place_of(int id) const { return static_cast<int>(body_[id].immediate); }
  Opcode opcode(VectorOp op) const { return opcode_of(op, item_ == 8); }

  void find_uses() {
    for (int id = std::ssize(body_) - 1; id >= 0; --id) {
      if (!is_live(id)) continue;
      live_.insert(live_.begin(), id);
      for (const int operand : body_[id].operands)
        values_[operand].uses.insert(values_[operand].uses.begin(), id);
    }
  }

  Operand add_slot() { return at(rsp, std::exchange(frame_bytes_, frame_bytes_ + kVectorBytes)); }

  // The most values that wait in registers at once, other than the invariants.
  int peak_pressure() const {
    std::vector<int> changes(body_.size() + 1, 0);
    for (const int id : live_) {
      const std::vector<int>& uses = values_[id].uses;
      if (uses.empty() || is_invariant(body_[id].op)) continue;
      ++changes[body_[id].op == VectorOp::load ? uses.front() : id];
      --changes[uses.back()];
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    return std::ranges::max(changes);
  }

  // The registers that the body can spare go to the sums, and then to the invariants most used.
  void choose_homes() {
    const auto sums = std::ranges::count(body_, VectorOp::sum, &VectorInstruction::op);
    const int chains = sums == 1 ? 4 : sums < 4 ? 2 : 1;
    working_ = std::clamp<int>(peak_pressure() + 2, 4, kScratch - std::min<int>(sums * chains, 6));
    int spare = kScratch;
    const auto pin = [&] { return spare > working_ ? direct(--spare) : add_slot(); };
    std::vector<int> invariants;
    for (const int id : live_) {
      const VectorOp op = body_[id].op;
      for (int i = 0; op == VectorOp::sum && i < chains; ++i)
        values_[id].accumulators.push_back(pin());
      if (op == VectorOp::load || op == VectorOp::store) add_pointer(place_of(id));
      if (is_invariant(op)) invariants.push_back(id);
    }
    std::ranges::stable_sort(invariants, std::greater(),
                             [&](int id) { return values_[id].uses.size(); });
    for (const int id : invariants) values_[id].home = pin();
    working_ = spare;
    for (const LoopPrefetch& prefetch : prefetches_) add_pointer(prefetch.place);
    mask_ = add_slot();
    // No more values than wait at once can be spilled at once.
    for (int i = peak_pressure(); i >= 0; --i) spill_slots_.push_back({add_slot(), -1});
  }

  void add_pointer(int place) {
    if (pointers_.contains(place)) return;
    const size_t count = pointers_.size();
    pointers_[place] = count < std::size(kPointers) ? direct(kPointers[count]) : add_slot();
  }

  // Returns a vector that has each 32-bit word's lane.
  Operand write_constants() {
    const auto here = [&] {
      return Operand{.kind = Operand::Kind::code, .offset = out_.position()};
    };
    for (const int id : live_) {
      if (body_[id].op != VectorOp::constant) continue;
      constants_[id] = here();
      if (values_[id].home.kind != Operand::Kind::direct) values_[id].home = here();
      for (int64_t byte = 0; byte < kVectorBytes; byte += item_)
        out_.append(body_[id].immediate, item_);
    }
    const Operand lane_numbers = here();
    for (int64_t byte = 0; byte < kVectorBytes; byte += 4) out_.append(byte / item_, 4);
    return lane_numbers;
  }

  void write_setup(const Operand& lane_numbers) {
    for (const auto& [id, stored] : constants_) {
      const Operand& home = values_[id].home;
      if (home.kind == Operand::Kind::direct) out_.vector(kLoad, home.base, 0, stored);
    }
    out_.mov(rax, direct(kColumnCount));
    out_.bitwise_and(rax, kVectorBytes / item_ - 1);
    out_.mov(mask_, rax);
    out_.vector(kBroadcastFloat, kScratch, 0, mask_);
    out_.vector(kGreaterIntegers, kScratch, kScratch, lane_numbers);
    out_.vector(kStore, kScratch, 0, mask_);
  }

  void find_row(Gpr pointer, int place) {
    const int64_t entry = place * sizeof(LoopOperand);
    out_.mov(pointer, at(kPlaces, entry + offsetof(LoopOperand, row_bytes)));
    out_.imul(pointer, direct(kRow));
    out_.add(pointer, at(kPlaces, entry + offsetof(LoopOperand, data)));
  }

  // Calls write(register), and has its result end up at `home`.
  template <typename Write>
  void write_to(const Operand& home, const Write& write) {
    if (home.kind == Operand::Kind::direct) return write(home.base);
    write(kScratch);
    out_.vector(kStore, kScratch, 0, home);
  }

  void start_row() {
    for (const auto& [place, home] : pointers_) {
      const bool is_direct = home.kind == Operand::Kind::direct;
      find_row(is_direct ? static_cast<Gpr>(home.base) : rax, place);
      if (!is_direct) out_.mov(home, rax);
    }
    for (const int id : live_) {
      for (const Operand& sum : values_[id].accumulators)
        write_to(sum,
                 [&](int to) { out_.vector(opcode(VectorOp::bitwise_xor), to, to, direct(to)); });
      if (body_[id].op != VectorOp::broadcast) continue;
      find_row(rax, place_of(id));
      write_to(values_[id].home,
               [&](int to) { out_.vector(opcode(VectorOp::broadcast), to, 0, at(rax)); });
    }
  }

  void finish_sums() {
    const Opcode add = opcode(VectorOp::add);
    for (const int id : live_) {
      const auto& sums = values_[id].accumulators;
      for (size_t i = 0; i < sums.size(); ++i) out_.vector(i == 0 ? kLoad : add, 0, 0, sums[i]);
      if (sums.empty()) continue;
      const auto fold = [&](Opcode permute, uint8_t order) {
        out_.vector(permute, kScratch, 0, direct(0), order);
        out_.vector(add, 0, 0, direct(kScratch));
      };
      fold(kPermuteHalves, 0x01);
      fold(kPermuteInHalves, 0x4E);
      if (item_ == 4) fold(kPermuteInHalves, 0xB1);
      const Opcode::Prefix scalar = item_ == 4 ? Opcode::kF3 : Opcode::kF2;
      find_row(rax, place_of(id));
      out_.scalar({scalar, Opcode::k0F, add.byte}, 0, 0, at(rax));
      out_.scalar({scalar, Opcode::k0F, kStore.byte}, 0, 0, at(rax));
    }
  }

  // A loop that takes this many vectors at a time.
  void write_vectors(int count) {
    const int64_t columns = count * kVectorBytes / item_;
    const auto test = [&] {
      out_.lea(rax, at(kColumn, columns));
      out_.cmp(rax, kColumnCount);
    };
    test();
    const int64_t is_short = out_.jump_if(Condition::greater);
    const int64_t start = out_.position();
    for (int copy = 0; copy < count; ++copy) {
      for (size_t i = copy; count == kBlockVectors && i < prefetches_.size(); i += count) {
        const auto& [place, item, quarter] = prefetches_[i];
        out_.prefetcht1(address_of(place, item, quarter * columns / 4 * item));
      }
      write_body(copy, /*is_masked=*/false);
    }
    out_.lea(kColumn, at(kColumn, columns));
    test();
    out_.jump_if(Condition::less_or_equal, start);
    out_.land(is_short);
  }

  // It may lie in rax, so the next instruction must be the one that uses it.
  Operand address_of(int place, int64_t item, int64_t offset) {
    Operand pointer = pointers_.at(place);
    if (pointer.kind != Operand::Kind::direct) out_.mov(rax, std::exchange(pointer, direct(rax)));
    return {Operand::Kind::indirect, pointer.base, offset, kColumn, item};
  }

  void write_body(int copy, bool is_masked) {
    copy_ = copy;
    is_masked_ = is_masked;
    holders_.assign(working_, -1);
    for (Value& value : values_) value.is_spilled = false;
    for (auto& [slot, holder] : spill_slots_) holder = -1;
    for (const int id : live_) {
      now_ = id;
      const VectorOp op = body_[id].op;
      if (op == VectorOp::store) write_store(in_register(body_[id].operands[0]), place_of(id));
      if (op == VectorOp::sum) write_sum(in_register(body_[id].operands[0]), values_[id]);
      if (op >= VectorOp::copy) write_operation(id);
    }
  }

  void write_store(int source, int place) {
    if (is_masked_) out_.vector(kLoad, kScratch, 0, mask_);
    out_.vector(is_masked_ ? kMaskedStore : kStore, source, is_masked_ ? kScratch : 0,
                address_of(place, item_, copy_ * kVectorBytes));
  }

  void write_sum(int terms, const Value& sum) {
    if (is_masked_) {
      out_.vector(opcode(VectorOp::bitwise_and), kScratch, terms, mask_);
      terms = kScratch;
    }
    const Operand& home = sum.accumulators[copy_ % sum.accumulators.size()];
    write_to(home, [&](int to) { out_.vector(opcode(VectorOp::add), to, terms, home); });
  }

  // Only the last source can be memory, but for a blend's mask.
  void write_operation(int id) {
    const VectorOp op = body_[id].op;
    SmallVector<int, 3> operands = body_[id].operands;
    if (commutes(op) && !register_of(operands[0])) std::swap(operands[0], operands[1]);
    std::optional<uint8_t> immediate;
    if (op == VectorOp::round || op == VectorOp::compare) immediate = body_[id].immediate;
    if (op == VectorOp::blend) immediate = in_register(operands[2]) << 4;
    const int first = operands.size() > 1 ? in_register(operands[0]) : 0;
    const int last = operands[operands.size() > 1 ? 1 : 0];
    const bool is_reused = body_[last].op == VectorOp::load && next_use(last, id + 1) != kNever;
    if (is_reused || op == VectorOp::round_to_float16 ||
        (is_masked_ && body_[last].op == VectorOp::load)) {
      in_register(last);
    }
    const std::optional<int> second = register_of(last);
    const int target = take_register(id, /*from=*/id + 1);
    if (op == VectorOp::round_to_float16) {
      out_.vector(kToFloat16, *second, 0, direct(kScratch), /*to nearest=*/0);
      return out_.vector(kFromFloat16, target, 0, direct(kScratch));
    }
    out_.vector(opcode(op), target, first, second ? direct(*second) : memory_of(last), immediate);
  }

  int next_use(int id, int from) const {
    if (id < 0) return kNever;
    const auto found = std::ranges::lower_bound(values_[id].uses, from);
    return found == values_[id].uses.end() ? kNever : *found;
  }

  std::optional<int> register_of(int id) const {
    const Operand& home = values_[id].home;
    if (is_invariant(body_[id].op) && home.kind == Operand::Kind::direct) return home.base;
    const auto found = std::ranges::find(holders_, id);
    return found == holders_.end() ? std::nullopt : std::optional<int>(found - holders_.begin());
  }

  Operand memory_of(int id) {
    return body_[id].op == VectorOp::load ? address_of(place_of(id), item_, copy_ * kVectorBytes)
                                          : values_[id].home;
  }

  int in_register(int id) {
    if (const std::optional<int> held = register_of(id)) return *held;
    const int target = take_register(id, /*from=*/now_);
    const bool is_masked = is_masked_ && body_[id].op == VectorOp::load;
    if (is_masked) out_.vector(kLoad, target, 0, mask_);
    out_.vector(is_masked ? kMaskedLoad : kLoad, target, is_masked ? target : 0, memory_of(id));
    return target;
  }

  // It takes the register whose value is needed last, from that instruction on.
  int take_register(int id, int from) {
    const auto chosen =
        std::ranges::max_element(holders_, {}, [&](int holder) { return next_use(holder, from); });
    const int target = static_cast<int>(chosen - holders_.begin());
    const int evicted = std::exchange(*chosen, id);
    if (next_use(evicted, from) == kNever || body_[evicted].op < VectorOp::copy ||
        std::exchange(values_[evicted].is_spilled, true)) {
      return target;
    }
    const auto free = std::ranges::find_if(
        spill_slots_, [&](const auto& slot) { return next_use(slot.second, now_) == kNever; });
    free->second = evicted;
    values_[evicted].home = free->first;
    out_.vector(kStore, target, 0, free->first);
    return target;
  }

  const std::vector<VectorInstruction>& body_;
  std::span<const LoopPrefetch> prefetches_;
  int64_t item_;
  std::vector<Value> values_;
  std::vector<int> live_;  // the instructions that have an effect
  Assembler out_;
  std::map<int, Operand> constants_;  // where each lies in the code
  std::map<int, Operand> pointers_;   // for each place, where the row's address is kept
  int64_t frame_bytes_ = 0;
  Operand mask_;     // of the lanes of a row's last vector
  int working_ = 0;  // the registers below this change hands within the body

  // The copy of the body that is being written.
  int copy_ = 0;
  bool is_masked_ = false;
  int now_ = 0;
  std::vector<int> holders_;  // of the working registers
  std::vector<std::pair<Operand, int>> spill_slots_;
};

}  // namespace

std::optional<NativeLoop> NativeLoop::of(const VectorCode& code,
                                         std::span<const LoopPrefetch> prefetches) {
  if (!current_target().starts_with("avx")) return std::nullopt;
  LoopWriter writer(code, prefetches);
  const int64_t entry = writer.write();
  NativeLoop loop;
  loop.pages_ = writer.assembler().make_executable();
  if (!loop.pages_) return std::nullopt;
  loop.entry_ =
      reinterpret_cast<decltype(entry_)>(const_cast<std::byte*>(loop.pages_.get() + entry));
  return loop;
}

}  // namespace upslope::cpu
