#include "kernels/cpu/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/shape.h"
#include "core/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/random.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/trigonometry-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

using Words = Vector<uint64_t>;

// The product of the low halves.
HWY_INLINE Words multiply_halves(Words a, uint64_t b) {
#if HWY_TARGET == HWY_SCALAR
  return splat((hn::GetLane(a) & 0xFFFFFFFF) * b);
#else
  return hn::MulEven(hn::BitCast(Tag<uint32_t>(), a), hn::BitCast(Tag<uint32_t>(), splat(b)));
#endif
}

HWY_INLINE Words join_halves(Words high, Words low) {
  return hn::Or(hn::ShiftLeft<32>(high), hn::And(low, splat<uint64_t>(0xFFFFFFFF)));
}

HWY_INLINE Doubles fraction(Words words, int digits) {
  const auto whole = hn::BitCast(Tag<int64_t>(), hn::ShiftRightSame(words, 64 - digits));
  return hn::Mul(hn::ConvertTo(Tag<double>(), whole),
                 splat(1.0 / static_cast<double>(uint64_t{1} << digits)));
}

}  // namespace

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Each of its four words is the low half of a
// lane, whose high half is ignored.
void philox(uint64_t seed, uint64_t first_draw, int64_t draws, uint64_t* out) {
  constexpr int kChains = 2;  // to hide the latency of the products
  for (int64_t draw = 0; draw < draws; draw += kChains * kLanes<uint64_t>) {
    Words state[kChains][4];
    UPSLOPE_UNROLL
    for (int chain = 0; chain < kChains; ++chain) {
      Words(&words)[4] = state[chain];
      words[0] =
          hn::Add(hn::Iota(Tag<uint64_t>(), chain * kLanes<uint64_t>), splat(first_draw + draw));
      words[1] = hn::ShiftRight<32>(words[0]);
      words[2] = words[3] = splat<uint64_t>(0);
    }
    UPSLOPE_UNROLL
    for (uint64_t round = 0; round < 10; ++round) {
      UPSLOPE_UNROLL
      for (Words(&words)[4] : state) {
        const Words first = multiply_halves(words[0], 0xD2511F53);
        const Words second = multiply_halves(words[2], 0xCD9E8D57);
        words[0] = hn::Xor3(hn::ShiftRight<32>(second), words[1], splat(seed + round * 0x9E3779B9));
        words[2] =
            hn::Xor3(hn::ShiftRight<32>(first), words[3], splat((seed >> 32) + round * 0xBB67AE85));
        words[1] = second;
        words[3] = first;
      }
    }
    UPSLOPE_UNROLL
    for (int chain = 0; chain < kChains; ++chain) {
      const Words(&words)[4] = state[chain];
      hn::StoreInterleaved2(join_halves(words[0], words[1]), join_halves(words[2], words[3]),
                            Tag<uint64_t>(), out + 2 * (draw + chain * kLanes<uint64_t>));
    }
  }
}

void uniform_floats(RandomWords words, int digits, float* out) {
  const float step = std::ldexp(1.0F, -digits);
  for (size_t i = 0; i < words.size(); ++i)
    out[i] = static_cast<float>(static_cast<int32_t>(words[i] >> (64 - digits))) * step;
}

void uniform_doubles(RandomWords words, int digits, double* out) {
  for_each_vector<double>(std::ssize(words), [&](int64_t i, int64_t count) HWY_ATTR {
    store_first(fraction(load(words.data() + i), digits), out + i, count);
  });
}

// Box and Muller's method, in float64 for either type.
void normal_numbers(RandomWords words, float* floats, double* doubles) {
  double numbers[kBlockWords];
  for (int64_t i = 0; i < std::ssize(words); i += 2 * kLanes<double>) {
    Words first;
    Words second;
    hn::LoadInterleaved2(Tag<uint64_t>(), words.data() + i, first, second);
    const Doubles logarithm = LogParts(hn::Sub(splat(1.0), fraction(first, 53))).logarithm();
    const Doubles radius = hn::Sqrt(hn::Mul(logarithm, splat(-2.0)));
    const Doubles quarters = hn::Mul(fraction(second, 53), splat(4.0));
    const Doubles rounded = hn::Add(quarters, splat(kWholeRounder<double>));
    const Doubles rest = hn::Mul(hn::Sub(quarters, hn::Sub(rounded, splat(kWholeRounder<double>))),
                                 splat(std::numbers::pi / 2));
    hn::StoreInterleaved2(hn::Mul(radius, sine_in_quadrant(hn::Add(rounded, splat(1.0)), rest)),
                          hn::Mul(radius, sine_in_quadrant(rounded, rest)), Tag<double>(),
                          numbers + i);
  }
  if (floats != nullptr) std::copy_n(numbers, words.size(), floats);
  if (doubles != nullptr) std::copy_n(numbers, words.size(), doubles);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(philox);
HWY_EXPORT(uniform_floats);
HWY_EXPORT(uniform_doubles);
HWY_EXPORT(normal_numbers);

void draw_words(uint64_t seed, uint64_t first_draw, int64_t count,
                FunctionRef<void(RandomWords, int64_t)> consume) {
  constexpr int64_t kTaskWords = 8 * kBlockWords;
  parallel_for(ceil_div(count, kTaskWords), [&](int64_t task, int) {
    alignas(64) uint64_t words[kBlockWords];
    const int64_t end = std::min(count, (task + 1) * kTaskWords);
    for (int64_t start = task * kTaskWords; start < end; start += kBlockWords) {
      const int64_t length = std::min(kBlockWords, end - start);
      HWY_DYNAMIC_DISPATCH(philox)(seed, first_draw + start / 2, ceil_div(length, 2), words);
      consume(RandomWords(words, length), start);
    }
  });
}

void to_uniform(RandomWords words, int digits, float* out) {
  HWY_DYNAMIC_DISPATCH(uniform_floats)(words, digits, out);
}

void to_uniform(RandomWords words, int digits, double* out) {
  HWY_DYNAMIC_DISPATCH(uniform_doubles)(words, digits, out);
}

void to_normal(RandomWords words, float* out) {
  HWY_DYNAMIC_DISPATCH(normal_numbers)(words, out, nullptr);
}

void to_normal(RandomWords words, double* out) {
  HWY_DYNAMIC_DISPATCH(normal_numbers)(words, nullptr, out);
}

}  // namespace upslope::cpu
#endif
