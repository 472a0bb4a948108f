// Remainders and whole quotients. All are exact.
#if defined(UPSLOPE_DIVISION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_DIVISION_INL_H
#undef UPSLOPE_DIVISION_INL_H
#else
#define UPSLOPE_DIVISION_INL_H
#endif

#include <cmath>

#include "kernels/cpu/simd/fallbacks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// While the quotient is a small enough number, truncating it gives the right whole number or the
// next. Either leaves a remainder that the type can hold, and a fused multiply-add finds it.
template <typename V>
HWY_INLINE V fmod(V a, V b) {
  using T = hn::TFromV<V>;
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  const V dividend = hn::Abs(a);
  const V divisor = hn::Abs(b);
  const V quotient = hn::Trunc(hn::Div(dividend, divisor));
  const V rest = hn::NegMulAdd(quotient, divisor, dividend);
  const V result =
      hn::CopySign(hn::IfThenElse(hn::Lt(rest, splat<T>(0)), hn::Add(rest, divisor), rest), a);
  const auto is_done = hn::And(hn::Lt(quotient, splat<T>(kIsFloat ? 0x1p23 : 0x1p52)),
                               hn::Lt(divisor, splat(kHighest<T>)));
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), is_done))) return result;
  if constexpr (kIsFloat) {
    return in_float64([](Doubles x, Doubles y) HWY_ATTR { return fmod(x, y); }, a, b);
  } else {
    return finish_lanes<T>(result, is_done, a, b, [](T x, T y) { return std::fmod(x, y); });
  }
}

// Whether fmod's result lies on the other side of 0 from the divisor.
template <typename V>
HWY_INLINE auto opposes(V rest, V b) {
  const V zero = splat<hn::TFromV<V>>(0);
  return hn::AndNot(hn::Eq(rest, zero), hn::Xor(hn::Lt(rest, zero), hn::Lt(b, zero)));
}

template <typename V>
HWY_INLINE V floored_remainder(V a, V b) {
  const V rest = fmod(a, b);
  return hn::CopySign(hn::IfThenElse(opposes(rest, b), hn::Add(rest, b), rest), b);
}

// floor(a / b) would be one too high when the quotient rounds up to a whole number.
template <typename V>
HWY_INLINE V floored_quotient(V a, V b) {
  const V rest = fmod(a, b);
  const auto has_rest = hn::Eq(rest, rest);
  const V whole = hn::Round(hn::Div(hn::Sub(a, hn::IfThenElseZero(has_rest, rest)), b));
  return hn::Sub(whole,
                 hn::IfThenElseZero(hn::And(has_rest, opposes(rest, b)), splat<hn::TFromV<V>>(1)));
}

// It is exact for whole numbers below 2^50 in size.
template <bool Floors, bool WantsRest>
HWY_INLINE Doubles divide_whole_numbers(Doubles a, Doubles b) {
  const Doubles whole = Floors ? hn::Floor(hn::Div(a, b)) : hn::Trunc(hn::Div(a, b));
  return WantsRest ? hn::NegMulAdd(whole, b, a) : whole;
}

// These divide integers as doubles. `done` tells for which lanes that is right.

template <bool Floors, bool WantsRest>
HWY_INLINE Vector<int32_t> divide_as_doubles(Vector<int32_t> a, Vector<int32_t> b,
                                             hn::Mask<Tag<int32_t>>& done) {
  done = hn::Not(hn::Or(hn::Eq(b, splat(0)), hn::Eq(a, splat(kLowest<int32_t>))));
  return in_float64([](Doubles x, Doubles y)
                        HWY_ATTR { return divide_whole_numbers<Floors, WantsRest>(x, y); },
                    a, b);
}

template <bool Floors, bool WantsRest>
HWY_INLINE Vector<int64_t> divide_as_doubles(Vector<int64_t> a, Vector<int64_t> b,
                                             hn::Mask<Tag<int64_t>>& done) {
  const Vector<int64_t> limit = splat(int64_t{1} << 50);
  const Vector<int64_t> zero = splat<int64_t>(0);
  const auto excess = hn::ShiftRight<51>(hn::Or(hn::Add(a, limit), hn::Add(b, limit)));
  done = hn::AndNot(hn::Eq(b, zero), hn::Eq(excess, zero));
  // Such an integer lies in the low bits of its sum with this double.
  const Doubles carrier = splat(0x1.8p52);
  const Vector<int64_t> carrier_bits = hn::BitCast(Tag<int64_t>(), carrier);
  const Doubles result = divide_whole_numbers<Floors, WantsRest>(
      hn::Sub(hn::BitCast(Tag<double>(), hn::Add(a, carrier_bits)), carrier),
      hn::Sub(hn::BitCast(Tag<double>(), hn::Add(b, carrier_bits)), carrier));
  return hn::Sub(hn::BitCast(Tag<int64_t>(), hn::Add(result, carrier)), carrier_bits);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
