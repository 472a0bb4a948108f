// Dot products within each 32-bit lane, which Highway lacks: of four uint8 by four int8, added to
// an int32, or of two bfloat16 by two, added to a float32. Each struct is one way to compute them:
//
//   Accumulator     the type of a lane of the result
//   add(sum, x, w)  sum + dot(x - kInputShift, w)
//   kInputShift     0, or 128 where the instruction needs a signed x; the epilogue corrects for it
//   is_present()    only on the native ones: whether this CPU has the instruction
//
// The native ones are assembly, so that the compiler's target need not have them. Where a target
// lacks one of these structs, its name is an alias of the portable one. Highway gives newer targets
// lower numbers, so `HWY_TARGET <= HWY_AVX2` means AVX2 or better.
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

#include <cstring>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

using Int32s = Vector<int32_t>;

HWY_INLINE Int32s splat_word(const void* unaligned) {
  int32_t word = 0;
  std::memcpy(&word, unaligned, sizeof(word));
  return splat(word);
}

// Portable, and exact for any weights: the bytes are widened before they are multiplied.
struct Int8Dot {
  using Accumulator = int32_t;
  static constexpr int32_t kInputShift = 0;

  static HWY_INLINE Int32s add(Int32s sum, Int32s x, Int32s weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
    const Tag<int16_t> int16s;
    const auto w = hn::BitCast(int16s, weights);
    const auto bytes = hn::BitCast(Tag<uint16_t>(), x);
    const auto even = hn::BitCast(int16s, hn::And(bytes, splat<uint16_t>(255)));
    const auto odd = hn::BitCast(int16s, hn::ShiftRight<8>(bytes));
    Int32s unused = hn::Zero(Tag<int32_t>());  // x86 adds both products of a lane to `sum`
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

// int16 accumulation, in half the instructions. pmaddubsw adds each two neighbouring products in
// int16, and saturates. It cannot, for any uint8 input, if the same-sign weights of a pair sum to
// at most 128 in magnitude. The `add` of two words needs the same of the four weights in one int16.
struct Int8DotViaInt16 : Int8Dot {
  using Int16s = Vector<int16_t>;

  static HWY_INLINE Int16s pairs(Int32s x, Int32s weights) {
#if HWY_TARGET <= HWY_AVX3
    return {_mm512_maddubs_epi16(x.raw, weights.raw)};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_maddubs_epi16(x.raw, weights.raw)};
#else
    return {_mm_maddubs_epi16(x.raw, weights.raw)};
#endif
  }
  static HWY_INLINE Int32s widen_and_add(Int32s sum, Int16s int16s) {
    Int32s unused = hn::Zero(Tag<int32_t>());
    return hn::ReorderWidenMulAccumulate(Tag<int32_t>(), int16s, splat<int16_t>(1), sum, unused);
  }
  static HWY_INLINE Int32s add(Int32s sum, Int32s x, Int32s weights) {
    return widen_and_add(sum, pairs(x, weights));
  }
  static HWY_INLINE Int32s add(Int32s sum, Int32s x, Int32s weights, Int32s next_x,
                               Int32s next_weights) {
    return widen_and_add(sum, hn::Add(pairs(x, weights), pairs(next_x, next_weights)));
  }
  // Whether the `add` of one word is exact for all of these weights.
  template <size_t Count>
  static HWY_INLINE bool is_safe(const Int32s (&weights)[Count]) {
    Int16s largest = splat<int16_t>(0);
    for (const Int32s& words : weights)
      largest = hn::Max(largest, hn::Abs(pairs(splat(0x01010101), words)));
    return hn::AllFalse(Tag<int16_t>(), hn::Gt(largest, splat<int16_t>(128)));
  }
};
// How many words one call of its `add` can take.
inline constexpr int kMaxInt16Words = 2;

#else

using Int8DotViaInt16 = Int8Dot;
inline constexpr int kMaxInt16Words = 1;

#endif

// One product in each lane, for depthwise filters: of a uint8 by an int16, each widened to int32.
// On x86 it is the dot product of any two pairs of int16.
struct Int16Product {
  using Accumulator = int32_t;
  static constexpr int32_t kInputShift = 0;

  static HWY_INLINE Int32s add(Int32s sum, Int32s x, Int32s weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4  // pmaddwd is faster than pmulld; x's upper half is 0
    Int32s unused = hn::Zero(Tag<int32_t>());
    return hn::ReorderWidenMulAccumulate(Tag<int32_t>(), hn::BitCast(Tag<int16_t>(), x),
                                         hn::BitCast(Tag<int16_t>(), weights), sum, unused);
#else
    return hn::Add(sum, hn::Mul(x, weights));
#endif
  }
};

// Portable: a bfloat16 is the upper half of a float32.
struct Bf16Dot {
  using Accumulator = float;
  static constexpr int32_t kInputShift = 0;

  static HWY_INLINE Vector<float> add(Vector<float> sum, Int32s x, Int32s weights) {
    const auto low = [](Int32s pair)
                         HWY_ATTR { return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(pair)); };
    const auto high = [](Int32s pair) HWY_ATTR {
      return hn::BitCast(Tag<float>(), hn::And(pair, splat<int32_t>(-65536)));
    };
    return hn::MulAdd(high(x), high(weights), hn::MulAdd(low(x), low(weights), sum));
  }
};

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2

// Of CPUID leaf 7. `reg` is 0 for EAX, 1 for EBX, 2 for ECX and 3 for EDX.
inline bool has_cpuid_bit(unsigned subleaf, int reg, int bit) {
  unsigned regs[4] = {};
  return __get_cpuid_count(7, subleaf, &regs[0], &regs[1], &regs[2], &regs[3]) != 0 &&
         (regs[reg] >> bit & 1) != 0;
}

// AVX-VNNI, or AVX512-VNNI.
struct NativeInt8Dot : Int8Dot {
  static bool is_present() {
    return HWY_TARGET == HWY_AVX2 ? has_cpuid_bit(1, 0, 4) : has_cpuid_bit(0, 2, 11);
  }
  static HWY_INLINE Int32s add(Int32s sum, Int32s x, Int32s weights) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(weights.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
#endif
    return sum;
  }
};

struct NativeInt16Product : NativeInt8Dot {
  static HWY_INLINE Int32s add(Int32s sum, Int32s x, Int32s weights) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(weights.raw));
#else
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
#endif
    return sum;
  }
};

#elif UPSLOPE_NEON

using NativeInt16Product = Int16Product;

// sdot multiplies int8 by int8. Flipping the top bit of a uint8 x gives the int8 x - 128.
struct NativeInt8Dot : Int8Dot {
  static constexpr int32_t kInputShift = 128;
  static bool is_present() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
  static HWY_INLINE Int32s add(Int32s sum, Int32s x, Int32s weights) {
    const Int32s shifted = hn::Xor(x, splat(static_cast<int32_t>(0x80808080)));
    asm(".arch armv8.2-a+dotprod+crypto\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(shifted.raw), "w"(weights.raw));
    return sum;
  }
};

#else

using NativeInt8Dot = Int8Dot;
using NativeInt16Product = Int16Product;

#endif

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3

// AVX512-BF16.
struct NativeBf16Dot : Bf16Dot {
  static bool is_present() { return has_cpuid_bit(1, 0, 5); }
  static HWY_INLINE Vector<float> add(Vector<float> sum, Int32s x, Int32s weights) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};

#else

using NativeBf16Dot = Bf16Dot;

#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
