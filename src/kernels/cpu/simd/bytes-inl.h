// Conversions between bytes in memory and 32-bit lanes, compiled once for each SIMD target.
#if defined(UPSLOPE_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_BYTES_INL_H
#undef UPSLOPE_BYTES_INL_H
#else
#define UPSLOPE_BYTES_INL_H
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// One byte into each lane. T is uint8_t or int8_t.
template <typename T>
HWY_INLINE Vector<int32_t> load_bytes(const T* from) {
  return hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<T, Tag<int32_t>>(), from));
}

// Stores the low byte of round(value) + offset, so it serves uint8 and int8. Ties go to even. On
// x86, Highway's conversions would take twice as many instructions.
HWY_INLINE void store_rounded(Vector<float> value, Vector<int32_t> offset, uint8_t* to) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const __m512i sums = _mm512_add_epi32(_mm512_maskz_cvtps_epi32(0xFFFF, value.raw), offset.raw);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(0xFFFF, sums));
#elif HWY_TARGET == HWY_AVX2
  const __m256i sums = _mm256_add_epi32(_mm256_cvtps_epi32(value.raw), offset.raw);
  const __m256i halves = _mm256_shuffle_epi8(sums, _mm256_set1_epi32(0x0C080400));
  const __m256i joined =
      _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 4, 0, 0, 0, 0, 0, 0));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(joined));
#else
  const hn::Rebind<uint8_t, Tag<int32_t>> bytes;
  const Vector<int32_t> sums = hn::Add(hn::NearestInt(value), offset);
  hn::StoreU(hn::DemoteTo(bytes, hn::And(sums, splat<int32_t>(255))), bytes, to);
#endif
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// Rounds two vectors, and saturates them to int16. They are mixed within each 16 bytes.
HWY_INLINE Vector<int16_t> pack_rounded(Vector<float> a, Vector<float> b) {
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xFFFF, a.raw),
                             _mm512_maskz_cvtps_epi32(0xFFFF, b.raw))};
#else
  return {_mm256_packs_epi32(_mm256_cvtps_epi32(a.raw), _mm256_cvtps_epi32(b.raw))};
#endif
}

// Saturates two such results to uint8, and puts them back in order.
HWY_INLINE Vector<uint8_t> pack_bytes(Vector<int16_t> a, Vector<int16_t> b) {
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_maskz_permutexvar_epi32(
      0xFFFF, _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
      _mm512_packus_epi16(a.raw, b.raw))};
#else
  return {_mm256_permutevar8x32_epi32(_mm256_packus_epi16(a.raw, b.raw),
                                      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
#endif
}

// Stores round(value) + offset, clamped to the range of uint8. The values must fit in int32.
HWY_INLINE void store_saturated(const Vector<float> (&values)[4], int32_t offset, uint8_t* to) {
  const auto shifted = [&](int i) HWY_ATTR {
    return hn::SaturatedAdd(pack_rounded(values[i], values[i + 1]),
                            splat(static_cast<int16_t>(offset)));
  };
  store(pack_bytes(shifted(0), shifted(2)), to);
}
#endif

// store_rounded for four vectors, which can share the packing. The values must fit in int16.
HWY_INLINE void store_rounded(const Vector<float> (&values)[4], int32_t offset, uint8_t* to) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const auto low_bytes = [&](int i) HWY_ATTR {
    return hn::And(pack_rounded(values[i], values[i + 1]), splat<int16_t>(255));
  };
  store(hn::Add(pack_bytes(low_bytes(0), low_bytes(2)), splat(static_cast<uint8_t>(offset))), to);
#else
  for (int i = 0; i < 4; ++i) store_rounded(values[i], splat(offset), to + i * kLanes<float>);
#endif
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
