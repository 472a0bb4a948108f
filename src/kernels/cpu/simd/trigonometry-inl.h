// sin, cos and atan, to within two units in the last place. The polynomials are Chebyshev fits.
#if defined(UPSLOPE_TRIGONOMETRY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_TRIGONOMETRY_INL_H
#undef UPSLOPE_TRIGONOMETRY_INL_H
#else
#define UPSLOPE_TRIGONOMETRY_INL_H
#endif

#include <cmath>
#include <numbers>

#include "kernels/cpu/simd/fallbacks-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Adding this rounds to a whole number, and leaves that in the low bits.
template <typename T>
inline constexpr T kWholeRounder = std::is_same_v<T, float> ? 0x1.8p23 : 0x1.8p52;

// sin(n pi / 2 + r) for |r| up to about pi / 4, where `rounded` is n + kWholeRounder.
template <typename V>
HWY_INLINE V sine_in_quadrant(V rounded, V r) {
  using T = hn::TFromV<V>;
  const V z = hn::Mul(r, r);
  V sine;
  V cosine;
  if constexpr (std::is_same_v<T, float>) {
    sine = polynomial(z, 2.7243782e-06F, -0.00019840039F, 0.008333332F, -0.16666667F);
    cosine = polynomial(z, 2.4542871e-05F, -0.0013888279F, 0.041666664F, -0.5F, 1.0F);
  } else {
    sine = polynomial(z, 1.5915309183057952e-10, -2.5051092308431318e-08, 2.7557315910939e-06,
                      -0.00019841269836385435, 0.0083333333333307, -0.16666666666666666);
    cosine =
        polynomial(z, -1.1380868171449771e-11, 2.0876121534608454e-09, -2.7557317151858866e-07,
                   2.480158729853226e-05, -0.0013888888888887241, 0.041666666666666664, -0.5, 1.0);
  }
  sine = hn::MulAdd(hn::Mul(r, z), sine, r);
  const hn::RebindToUnsigned<Tag<T>> bits;
  const auto n = hn::BitCast(bits, rounded);
  const auto is_odd = hn::RebindMask(Tag<T>(), hn::TestBit(n, hn::Set(bits, 1)));
  const V sign = hn::BitCast(Tag<T>(), hn::ShiftLeft<8 * sizeof(T) - 1>(hn::ShiftRight<1>(n)));
  return hn::Xor(hn::IfThenElse(is_odd, cosine, sine), sign);
}

// sin(x), or cos(x). It needs a fused multiply-add, which makes the first subtraction exact.
template <bool IsCosine, typename V>
HWY_INLINE V sine_or_cosine(V x) {
  using T = hn::TFromV<V>;
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  const V size = hn::Abs(x);
  const V rounded = hn::MulAdd(size, splat<T>(2 / std::numbers::pi), splat(kWholeRounder<T>));
  const V n = hn::Sub(rounded, splat(kWholeRounder<T>));
  // pi / 2 in three parts. Below the limit, that is enough even next to a zero of the function.
  V r = hn::NegMulAdd(n, splat<T>(kIsFloat ? 0x1.921fb6p0 : 0x1.921fb54442d18p0), size);
  r = hn::NegMulAdd(n, splat<T>(kIsFloat ? -0x1.777a5cp-25 : 0x1.1a62633145c07p-54), r);
  r = hn::NegMulAdd(n, splat<T>(kIsFloat ? -0x1.ee59dap-50 : -0x1.f1976b7ed8fbcp-110), r);
  const auto is_done = hn::Not(hn::Le(splat<T>(kIsFloat ? 0x1p16 : 0x1p40), size));
  const V result = IsCosine ? sine_in_quadrant(hn::Add(rounded, splat<T>(1)), r)
                            : hn::Xor(sine_in_quadrant(rounded, r), hn::Xor(x, size));
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), is_done))) return result;
  if constexpr (kIsFloat) {
    const auto wide = [](Doubles angle) HWY_ATTR { return sine_or_cosine<IsCosine>(angle); };
    return hn::IfThenElse(is_done, result, in_float64(wide, x));
  } else {
    return finish_lanes<T>(result, is_done, x, x,
                           [](T angle, T) { return IsCosine ? std::cos(angle) : std::sin(angle); });
  }
}

// atan |x| is atan(t) plus 0, pi / 4 or pi / 2, where t is |x|, (|x| - 1) / (|x| + 1) or -1 / |x|.
// The ranges meet at 1/2 and 2, so that |x| - 1 is exact.
template <typename V>
HWY_INLINE V atan(V x) {
  using T = hn::TFromV<V>;
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  const V one = splat<T>(1);
  const V size = hn::Abs(x);
  const auto is_large = hn::Lt(splat<T>(2), size);
  const V shift = hn::IfThenElseZero(hn::Lt(splat<T>(0.5), size), one);
  const V t = hn::Div(hn::IfThenElse(is_large, hn::Neg(one), hn::Sub(size, shift)),
                      hn::IfThenElse(is_large, size, hn::MulAdd(size, shift, one)));
  const V eighths = hn::IfThenElse(is_large, splat<T>(2), shift);
  const V z = hn::Mul(t, t);
  V series;
  if constexpr (kIsFloat) {
    series = polynomial(z, 0.04225686F, -0.08235506F, 0.110068806F, -0.142798F, 0.19999875F,
                        -0.33333334F);
  } else {
    series = long_polynomial(z, -0.009215792047089858, 0.025006503566489507, -0.03806653672057366,
                             0.04628024868570153, -0.05240099507994713, 0.05879578429582425,
                             -0.06666435677235948, 0.07692294712540285, -0.09090908620322523,
                             0.11111111100917376, -0.14285714285599188, 0.19999999999999488,
                             -0.3333333333333333);
  }
  const V low = hn::Mul(eighths, splat<T>(kIsFloat ? -0x1.777a5cp-26 : 0x1.1a62633145c07p-55));
  const V rest = hn::Add(t, hn::MulAdd(hn::Mul(t, z), series, low));
  return hn::CopySign(hn::MulAdd(eighths, splat<T>(std::numbers::pi / 4), rest), x);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
