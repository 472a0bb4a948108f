// Sums of products of the four 8-bit or two 16-bit numbers in each lane, which Highway lacks.
// The native ones are assembly, so that the compiler's target need not have them.
#if defined(UPSLOPE_DOT_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_DOT_PRODUCTS_INL_H
#undef UPSLOPE_DOT_PRODUCTS_INL_H
#else
#define UPSLOPE_DOT_PRODUCTS_INL_H
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

using Words = Vector<int32_t>;

// Unsigned bytes of x times signed bytes of the weights, with no saturation.
struct ExactBytes {
  using Sum = int32_t;
  static constexpr int32_t kInputShift = 0;

  static HWY_INLINE Words add(Words sum, Words x, Words weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
    const Tag<int16_t> halves;
    const auto w = hn::BitCast(halves, weights);
    const auto bytes = hn::BitCast(Tag<uint16_t>(), x);
    const auto even = hn::BitCast(halves, hn::And(bytes, splat<uint16_t>(255)));
    const auto odd = hn::BitCast(halves, hn::ShiftRight<8>(bytes));
    Words unused = hn::Zero(Tag<int32_t>());  // on x86, neighbours go into one sum
    sum = hn::ReorderWidenMulAccumulate(Tag<int32_t>(), even,
                                        hn::ShiftRight<8>(hn::ShiftLeft<8>(w)), sum, unused);
    return hn::ReorderWidenMulAccumulate(Tag<int32_t>(), odd, hn::ShiftRight<8>(w), sum, unused);
#else
    const auto term = [&]<int Byte>() HWY_ATTR {
      return hn::Mul(hn::And(hn::ShiftRight<8 * Byte>(x), splat<int32_t>(255)),
                     hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * Byte>(weights)));
    };
    sum = hn::Add(sum, hn::Add(term.template operator()<0>(), term.template operator()<1>()));
    return hn::Add(sum, hn::Add(term.template operator()<2>(), term.template operator()<3>()));
#endif
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4

// The same in half the instructions, for weights so small that sums of two products fit in 16 bits.
// Two words at once need sums of four to fit.
struct SmallBytes : ExactBytes {
  using Halves = Vector<int16_t>;

  static HWY_INLINE Halves pairs(Words x, Words weights) {
#if HWY_TARGET <= HWY_AVX3
    return {_mm512_maddubs_epi16(x.raw, weights.raw)};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_maddubs_epi16(x.raw, weights.raw)};
#else
    return {_mm_maddubs_epi16(x.raw, weights.raw)};
#endif
  }
  static HWY_INLINE Words add_halves(Words sum, Halves halves) {
    Words unused = hn::Zero(Tag<int32_t>());
    return hn::ReorderWidenMulAccumulate(Tag<int32_t>(), halves, splat<int16_t>(1), sum, unused);
  }
  static HWY_INLINE Words add(Words sum, Words x, Words weights) {
    return add_halves(sum, pairs(x, weights));
  }
  static HWY_INLINE Words add(Words sum, Words x, Words weights, Words next_x, Words next_weights) {
    return add_halves(sum, hn::Add(pairs(x, weights), pairs(next_x, next_weights)));
  }
};
inline constexpr int kSmallBytesRun = 2;

#else

using SmallBytes = ExactBytes;
inline constexpr int kSmallBytesRun = 1;

#endif

struct ExactHalves {
  using Sum = float;
  static constexpr int32_t kInputShift = 0;

  static HWY_INLINE Vector<float> add(Vector<float> sum, Words x, Words weights) {
    const auto low = [](Words pair)
                         HWY_ATTR { return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(pair)); };
    const auto high = [](Words pair) HWY_ATTR {
      return hn::BitCast(Tag<float>(), hn::And(pair, splat<int32_t>(-65536)));
    };
    return hn::MulAdd(high(x), high(weights), hn::MulAdd(low(x), low(weights), sum));
  }
};

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2

inline bool has_cpuid_bit(unsigned leaf, int word, int bit) {
  unsigned words[4] = {};
  return __get_cpuid_count(7, leaf, &words[0], &words[1], &words[2], &words[3]) != 0 &&
         (words[word] >> bit & 1) != 0;
}

struct NativeBytes : ExactBytes {
  static bool is_present() {
    return HWY_TARGET == HWY_AVX2 ? has_cpuid_bit(1, 0, 4) : has_cpuid_bit(0, 2, 11);
  }
  static HWY_INLINE Words add(Words sum, Words x, Words weights) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(weights.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
#endif
    return sum;
  }
};

#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON

// Arm's multiplies signed by signed, so x loses 128.
struct NativeBytes : ExactBytes {
  static constexpr int32_t kInputShift = 128;
  static bool is_present() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
  static HWY_INLINE Words add(Words sum, Words x, Words weights) {
    const Words shifted = hn::Xor(x, splat(static_cast<int32_t>(0x80808080)));
    asm(".arch armv8.2-a+dotprod+crypto\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(shifted.raw), "w"(weights.raw));
    return sum;
  }
};

#else

using NativeBytes = ExactBytes;

#endif

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3

struct NativeHalves : ExactHalves {
  static bool is_present() { return has_cpuid_bit(1, 0, 5); }
  static HWY_INLINE Vector<float> add(Vector<float> sum, Words x, Words weights) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};

#else

using NativeHalves = ExactHalves;

#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
