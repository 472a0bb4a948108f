#include "kernels/cpu/movement/positions.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {
namespace {

// A bit for each of the eight bytes that is not 0.
uint64_t true_bits(const uint8_t* mask) {
  constexpr uint64_t kLowBits = 0x7F7F'7F7F'7F7F'7F7F;
  uint64_t word = 0;
  std::memcpy(&word, mask, sizeof(word));
  const uint64_t top_bits = (((word & kLowBits) + kLowBits) | word) & ~kLowBits;
  return top_bits * 0x0002'0408'1020'4081 >> 56;
}

// Rounds toward minus infinity.
class Divider {
 public:
  explicit Divider(int64_t divisor)
      : divisor_(divisor),
        inverse_((uint64_t{1} << 63) / divisor + 1),
        exact_below_((uint64_t{1} << 63) / divisor) {}

  int64_t divisor() const { return divisor_; }
  // Multiplying by the inverse is several times faster than a division.
  int64_t divide(int64_t number) const {
    if (static_cast<uint64_t>(number) >= exact_below_)
      return number / divisor_ - (number % divisor_ < 0 ? 1 : 0);
    return static_cast<int64_t>(__uint128_t{inverse_} * (2 * static_cast<uint64_t>(number)) >> 64);
  }

 private:
  int64_t divisor_;
  uint64_t inverse_;
  uint64_t exact_below_;
};

}  // namespace

int64_t count_true(std::span<const std::byte> mask) {
  constexpr size_t kBlock = 240;  // a count of bytes vectorises best if it fits in a byte
  int64_t total = 0;
  for (size_t first = 0; first < mask.size(); first += kBlock) {
    uint8_t count = 0;
    for (const std::byte flag : mask.subspan(first, std::min(kBlock, mask.size() - first)))
      count += flag != std::byte{0} ? 1 : 0;
    total += count;
  }
  return total;
}

KernelPtr prepare_nonzero(const Operands& operands) {
  const int64_t length = operands.inputs[0].count();
  const int64_t count = operands.outputs[0].count();
  return kernel_of([=](const Launch& launch) {
    const uint8_t* mask = launch.inputs[0].host<uint8_t>();
    auto* positions = launch.outputs[0].host<int64_t>();
    int64_t found = 0;
    int64_t first = 0;
    // A branch on each element would be mispredicted half the time; here one in 64 is.
    for (; first + 64 <= length && found + 64 <= count; first += 64) {
      uint64_t bits = 0;
      for (int i = 0; i < 64; i += 8) bits |= true_bits(mask + first + i) << i;
      for (; bits != 0; bits &= bits - 1) positions[found++] = first + std::countr_zero(bits);
    }
    for (; first < length && found < count; ++first) {
      while (first + 8 < length && true_bits(mask + first) == 0) first += 8;
      positions[found] = first;
      found += mask[first] != 0 ? 1 : 0;
    }
    std::fill(positions + found, positions + count, 0);
  });
}

KernelPtr prepare_unravel(const Operands& operands, const Ints& sizes, bool is_axis_last) {
  const int64_t count = operands.inputs[0].count();
  const int64_t rank = std::ssize(sizes);
  const int64_t position_stride = is_axis_last ? rank : 1;
  const int64_t axis_stride = is_axis_last ? 1 : count;
  const SmallVector<Divider, 5> dividers(sizes.begin(), sizes.end());
  return kernel_of([=](const Launch& launch) {
    constexpr int64_t kBlock = 256;
    for_each_row(ceil_div(count, kBlock), kBlock, [&](int64_t block, int) {
      const int64_t first = block * kBlock;
      const int64_t length = std::min(kBlock, count - first);
      const int64_t step = position_stride;
      int64_t rest[kBlock];
      std::copy_n(launch.inputs[0].host<int64_t>() + first, length, rest);
      for (int64_t axis = rank - 1; axis >= 0; --axis) {
        const Divider divider = dividers[axis];
        int64_t* const out = launch.outputs[0].host<int64_t>() + first * step + axis * axis_stride;
        for (int64_t i = 0; i < length; ++i) {
          const int64_t quotient = divider.divide(rest[i]);
          out[i * step] =
              static_cast<int64_t>(rest[i] - static_cast<uint64_t>(quotient) * divider.divisor());
          rest[i] = quotient;
        }
      }
    });
  });
}

}  // namespace upslope::cpu
