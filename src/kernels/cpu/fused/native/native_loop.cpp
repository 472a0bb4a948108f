// The code is AVX2, also on a CPU with AVX-512: such loops are bound by memory, and the costly
// functions are left to the scalar loops, which use the widest vectors.
//
//   for each row:
//     find its places, broadcast its elements, and clear its sums
//     the body 8 times for each block; once for each vector that is left; and once under a mask
//     add up the sums' lanes
#include "kernels/cpu/fused/native/native_loop.h"

#include <array>

#include "kernels/cpu/fused/native/body.h"
#include "kernels/cpu/simd/targets.h"

namespace upslope::cpu {
namespace {

using namespace x86;

constexpr int kBlockVectors = 8;
constexpr std::array kCalleeSaved{rbx, r12, r13, r14, r15, rbp};

class LoopWriter {
 public:
  LoopWriter(Assembler& out, const VectorCode& code, std::span<const LoopPrefetch> prefetches)
      : out_(out), frame_(code, prefetches), prefetches_(prefetches), item_(frame_.item_bytes) {}

  // The constants come first. Returns where the function starts.
  int64_t write() {
    const Operand lane_numbers = write_constants();
    const int64_t entry = out_.position();
    out_.endbr64();
    for (const Gpr saved : kCalleeSaved) out_.push(saved);
    out_.mov(rbp, direct(rsp));
    out_.lea(rsp, at(rsp, -frame_.stack_bytes));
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
    write_body(out_, frame_, 0, /*is_masked=*/true);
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

 private:
  // The last has the lane of each 32-bit word, and is returned.
  Operand write_constants() {
    for (const auto& [id, stored] : frame_.constants) {
      for (int64_t byte = 0; byte < kVectorBytes; byte += item_)
        out_.append(frame_.body[id].immediate, item_);
    }
    const Operand lane_numbers = in_code(out_.position());
    for (int64_t byte = 0; byte < kVectorBytes; byte += 4) out_.append(byte / item_, 4);
    return lane_numbers;
  }

  void write_setup(const Operand& lane_numbers) {
    for (const auto& [id, stored] : frame_.constants) {
      const Operand& home = frame_.invariants.at(id);
      if (home.is_direct()) out_.vector(kLoad, home.base, 0, stored);
    }
    out_.mov(rax, direct(kColumnCount));
    out_.bitwise_and(rax, kVectorBytes / item_ - 1);
    out_.mov(frame_.mask, rax);
    out_.vector(kBroadcastFloat, kScratch, 0, frame_.mask);
    out_.vector(kGreaterIntegers, kScratch, kScratch, lane_numbers);
    out_.vector(kStore, kScratch, 0, frame_.mask);
  }

  void find_row(Gpr pointer, int place) {
    const int64_t entry = place * sizeof(LoopOperand);
    out_.mov(pointer, at(kPlaces, entry + offsetof(LoopOperand, row_bytes)));
    out_.imul(pointer, direct(kRow));
    out_.add(pointer, at(kPlaces, entry + offsetof(LoopOperand, data)));
  }

  void start_row() {
    for (const auto& [place, home] : frame_.pointers) {
      find_row(home.is_direct() ? static_cast<Gpr>(home.base) : rax, place);
      if (!home.is_direct()) out_.mov(home, rax);
    }
    for (const auto& [id, home] : frame_.invariants) {
      if (frame_.constants.contains(id)) continue;
      find_row(rax, frame_.place_of(id));
      write_to(out_, home,
               [&](int to) { out_.vector(frame_.opcode(VectorOp::broadcast), to, 0, at(rax)); });
    }
    const Opcode clear = frame_.opcode(VectorOp::bitwise_xor);
    for (const auto& [id, sums] : frame_.accumulators) {
      for (const Operand& sum : sums)
        write_to(out_, sum, [&](int to) { out_.vector(clear, to, to, direct(to)); });
    }
  }

  // In the first register, which is the body's and so is free.
  void finish_sums() {
    const Opcode add = frame_.opcode(VectorOp::add);
    const Opcode::Prefix scalar = item_ == 4 ? Opcode::kF3 : Opcode::kF2;
    const auto fold = [&](Opcode permute, uint8_t order) {
      out_.vector(permute, kScratch, 0, direct(0), order);
      out_.vector(add, 0, 0, direct(kScratch));
    };
    for (const auto& [id, sums] : frame_.accumulators) {
      for (size_t i = 0; i < sums.size(); ++i) out_.vector(i == 0 ? kLoad : add, 0, 0, sums[i]);
      fold(kPermuteHalves, 0x01);
      fold(kPermuteInHalves, 0x4E);
      if (item_ == 4) fold(kPermuteInHalves, 0xB1);
      find_row(rax, frame_.place_of(id));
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
    for (int vector = 0; vector < count; ++vector) {
      for (size_t i = vector; count == kBlockVectors && i < prefetches_.size(); i += count) {
        const auto& [place, item, quarter] = prefetches_[i];
        out_.prefetcht1(frame_.address_of(out_, place, item, quarter * columns / 4 * item));
      }
      write_body(out_, frame_, vector, /*is_masked=*/false);
    }
    out_.lea(kColumn, at(kColumn, columns));
    test();
    out_.jump_if(Condition::less_or_equal, start);
    out_.land(is_short);
  }

  Assembler& out_;
  Frame frame_;
  std::span<const LoopPrefetch> prefetches_;
  int64_t item_;
};

}  // namespace

std::optional<NativeLoop> NativeLoop::of(const VectorCode& code,
                                         std::span<const LoopPrefetch> prefetches) {
  if (!current_target().starts_with("avx")) return std::nullopt;
  Assembler out;
  const int64_t entry = LoopWriter(out, code, prefetches).write();
  NativeLoop loop;
  loop.pages_ = out.make_executable();
  if (!loop.pages_) return std::nullopt;
  loop.entry_ =
      reinterpret_cast<decltype(entry_)>(const_cast<std::byte*>(loop.pages_.get() + entry));
  return loop;
}

}  // namespace upslope::cpu
