// Small helpers over Highway, compiled once for each target.
#if defined(UPSLOPE_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_VECTOR_INL_H
#undef UPSLOPE_VECTOR_INL_H
#else
#define UPSLOPE_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>
#include <type_traits>

// Whether the target is NEON. From 1.0.4 on, Highway has several such targets.
#undef UPSLOPE_NEON
#define UPSLOPE_NEON (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#undef UPSLOPE_UNROLL
#define UPSLOPE_UNROLL _Pragma("GCC unroll 24")
// For a lambda that is too long to be inlined by itself, but shrinks once its arguments are known.
#undef UPSLOPE_ALWAYS_INLINE
#define UPSLOPE_ALWAYS_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vector = hn::Vec<Tag<T>>;
// The build leaves out targets whose vector length is not known when compiling.
template <typename T>
inline constexpr int64_t kLanes = sizeof(Vector<T>) / sizeof(T);  // GCC 14 can trip over MaxLanes

template <typename T>
HWY_INLINE Vector<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

template <typename T>
HWY_INLINE Vector<T> load(const T* from) {
  return hn::LoadU(Tag<T>(), from);
}

template <typename T>
HWY_INLINE void store(Vector<T> value, T* to) {
  hn::StoreU(value, Tag<T>(), to);
}

// Loads `count` lanes and fills the rest. Only AVX-512's masks are sure not to fault past the end.
template <typename T>
HWY_INLINE Vector<T> load_first(const T* from, int64_t count, T fill = 0) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const auto wanted = hn::FirstN(Tag<T>(), count);
  return hn::IfThenElse(wanted, hn::MaskedLoad(wanted, Tag<T>(), from), splat(fill));
#else
  if (count >= kLanes<T>) return load(from);
  T lanes[kLanes<T>];
  for (int64_t lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = lane < count ? from[lane] : fill;
  return load<T>(lanes);
#endif
}

template <typename T>
HWY_INLINE void store_first(Vector<T> value, T* to, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(Tag<T>(), count), Tag<T>(), to);
#else
  if (count >= kLanes<T>) return store(value, to);
  T lanes[kLanes<T>];
  store<T>(value, lanes);
  for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) to[lane] = lanes[lane];
  }
#endif
}

// Calls visit(start, count) for each vector of [0, length); only the last count can fall short.
template <typename T, typename Visit>
HWY_INLINE void for_each_vector(int64_t length, const Visit& visit) {
  int64_t start = 0;
  for (; start + kLanes<T> <= length; start += kLanes<T>) visit(start, kLanes<T>);
  if (start < length) visit(start, length - start);
}

// at_least and at_most return NaN if `value` is NaN. x86's min and max instructions do so for their
// second operand; on other targets, Highway's Min and Max may drop a NaN.
template <typename V>
inline constexpr bool kKeepsSecondNaN =
    HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3 && std::is_floating_point_v<hn::TFromV<V>>;

template <typename V>
HWY_INLINE V at_least(V value, V low) {
  if constexpr (kKeepsSecondNaN<V>) return hn::Max(low, value);
  return hn::IfThenElse(hn::Lt(value, low), low, value);
}

template <typename V>
HWY_INLINE V at_most(V value, V high) {
  if constexpr (kKeepsSecondNaN<V>) return hn::Min(high, value);
  return hn::IfThenElse(hn::Lt(high, value), high, value);
}

template <typename V>
HWY_INLINE V nan_or(V maybe_nan, V otherwise) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::IfThenElse(hn::IsNaN(maybe_nan), maybe_nan, otherwise);
  } else {
    return otherwise;
  }
}

// These two return NaN if either operand is NaN.
template <typename V>
HWY_INLINE V maximum(V a, V b) {
  return nan_or(b, at_least(a, b));
}

template <typename V>
HWY_INLINE V minimum(V a, V b) {
  return nan_or(b, at_most(a, b));
}

// Beyond every other value: infinity where the type has one.
template <typename T>
inline constexpr T kHighest = std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity()
                                                          : std::numeric_limits<T>::max();
template <typename T>
inline constexpr T kLowest = std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity()
                                                         : std::numeric_limits<T>::min();

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
