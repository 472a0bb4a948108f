// Folds a row, or some columns, of a tile with one operation.
#if defined(UPSLOPE_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_FOLD_INL_H
#undef UPSLOPE_FOLD_INL_H
#else
#define UPSLOPE_FOLD_INL_H
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

template <typename T>
HWY_INLINE T* as(std::byte* data) {
  return reinterpret_cast<T*>(data);
}

// For what Highway has no reduction for: joins the halves until one lane is left.
template <typename V, typename Join>
HWY_INLINE hn::TFromV<V> fold_lanes(V v, [[maybe_unused]] Join join) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) > 1) {
    const hn::Half<hn::DFromV<V>> half;
    return fold_lanes(join(hn::LowerHalf(half, v), hn::UpperHalf(half, v)), join);
  }
#endif
  return hn::GetLane(v);
}

// Ways to combine numbers: `of` joins two vectors, and `across` the lanes of one.
template <typename T>
struct Sum {
  static constexpr T kIdentity = 0;
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) { return hn::Add(a, b); }
  static HWY_INLINE T across(Vector<T> v) { return hn::GetLane(hn::SumOfLanes(Tag<T>(), v)); }
};

template <typename T>
struct Product {
  static constexpr T kIdentity = 1;
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) { return hn::Mul(a, b); }
  static HWY_INLINE T across(Vector<T> v) {
    return fold_lanes(v, [](auto a, auto b) HWY_ATTR { return hn::Mul(a, b); });
  }
};

// May or may not keep a NaN.
template <typename T>
struct QuickMax {
  static constexpr T kIdentity = kLowest<T>;
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) { return hn::Max(a, b); }
  static HWY_INLINE T across(Vector<T> v) { return hn::GetLane(hn::MaxOfLanes(Tag<T>(), v)); }
};

template <typename T, bool IsMax>
struct Extreme {
  static constexpr T kIdentity = IsMax ? kLowest<T> : kHighest<T>;
  static constexpr auto kQuick = [](auto a, auto b)
                                     HWY_ATTR { return IsMax ? hn::Max(a, b) : hn::Min(a, b); };
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) {
    if constexpr (std::is_integral_v<T>) return kQuick(a, b);
    return IsMax ? maximum(a, b) : minimum(a, b);
  }
  static HWY_INLINE T across(Vector<T> v) {
    if (!hn::AllTrue(Tag<T>(), hn::Eq(v, v))) return std::numeric_limits<T>::quiet_NaN();
    return fold_lanes(v, kQuick);
  }
};

template <typename Combine, typename T>
HWY_INLINE T fold_row(const T* row, int64_t count) {
  constexpr int64_t kStep = kLanes<T>;
  Vector<T> a = splat(Combine::kIdentity);
  int64_t i = 0;
  if (count >= 4 * kStep) {  // four chains hide the operation's latency
    a = load(row);
    Vector<T> b = load(row + kStep);
    Vector<T> c = load(row + 2 * kStep);
    Vector<T> d = load(row + 3 * kStep);
    for (i = 4 * kStep; i + 4 * kStep <= count; i += 4 * kStep) {
      a = Combine::of(a, load(row + i));
      b = Combine::of(b, load(row + i + kStep));
      c = Combine::of(c, load(row + i + 2 * kStep));
      d = Combine::of(d, load(row + i + 3 * kStep));
    }
    a = Combine::of(Combine::of(a, b), Combine::of(c, d));
  }
  for (; i + kStep <= count; i += kStep) a = Combine::of(a, load(row + i));
  if (i < count) a = Combine::of(a, load_first(row + i, count - i, Combine::kIdentity));
  return Combine::across(a);
}

template <typename Combine, typename T>
HWY_INLINE Vector<T> fold_columns(const T* top, int64_t rows, int64_t row_stride, int64_t lanes) {
  Vector<T> result = splat(Combine::kIdentity);
  for (int64_t row = 0; row < rows; ++row) {
    result = Combine::of(result, load_first(top + row * row_stride, lanes));
  }
  return result;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
