// For vector functions that hand some arguments to a wider type, or to the C library.
#if defined(UPSLOPE_FALLBACKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_FALLBACKS_INL_H
#undef UPSLOPE_FALLBACKS_INL_H
#else
#define UPSLOPE_FALLBACKS_INL_H
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

using Doubles = Vector<double>;

// Applies a function on vectors of float64 to float32 or int32, and rounds once.
template <typename Function, typename V, typename... Rest>
HWY_INLINE V in_float64(const Function& function, V first, Rest... rest) {
  using T = hn::TFromV<V>;
  const hn::Rebind<T, Tag<double>> half;
  const auto apply = [&](auto... parts) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    return hn::DemoteTo(half, function(hn::PromoteTo(Tag<double>(), parts)...));
  };
#if HWY_TARGET == HWY_SCALAR
  return apply(first, rest...);
#else
  return hn::Combine(Tag<T>(), apply(hn::UpperHalf(half, first), hn::UpperHalf(half, rest)...),
                     apply(hn::LowerHalf(half, first), hn::LowerHalf(half, rest)...));
#endif
}

// Replaces the lanes of `results` that are not `done` by function(a, b). It leaves the others, so
// that no result depends on its neighbours.
template <typename T>
HWY_NOINLINE Vector<T> finish_lanes(Vector<T> results, hn::Mask<Tag<T>> done, Vector<T> a,
                                    Vector<T> b, T (*function)(T, T)) {
  T lanes[4][kLanes<T>];
  store<T>(results, lanes[0]);
  store<T>(hn::IfThenZeroElse(done, splat<T>(1)), lanes[1]);
  store<T>(a, lanes[2]);
  store<T>(b, lanes[3]);
  for (int64_t i = 0; i < kLanes<T>; ++i) {
    if (lanes[1][i] != 0) lanes[0][i] = function(lanes[2][i], lanes[3][i]);
  }
  return load<T>(lanes[0]);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
