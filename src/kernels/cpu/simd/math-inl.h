// Vector functions that are right on the whole number line. Highway's own are specified only for
// part of it (Exp turns NaN into 0, Log needs a positive finite input), and it has no erf.
#if defined(UPSLOPE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_MATH_INL_H
#undef UPSLOPE_MATH_INL_H
#else
#define UPSLOPE_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Coefficients run from the highest power down.
template <typename V, typename T, typename... Rest>
HWY_INLINE V polynomial(V x, T highest, Rest... rest) {
  V sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat<T>(rest))), ...);
  return sum;
}

// exp(x) = mantissa * 2^n, with the mantissa within a factor of sqrt(2) of 1.
template <typename V>
struct ExpParts {
  using T = hn::TFromV<V>;
  using Bits = hn::RebindToSigned<Tag<T>>;
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  static constexpr int kMantissaBits = kIsFloat ? 23 : 52;
  // Adding this rounds to a whole number n, and leaves n plus the exponent's bias in the low bits.
  static constexpr T kRounder = kIsFloat ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;

  V mantissa;
  V rounded;  // n + kRounder

  HWY_INLINE explicit ExpParts(V x) {
    rounded = hn::MulAdd(x, splat<T>(1.4426950408889634), splat(kRounder));
    const V n = hn::Sub(rounded, splat(kRounder));
    // ln 2 in two parts; the first is short enough for its product with n to be exact.
    V r = hn::NegMulAdd(n, splat<T>(kIsFloat ? 0.693359375 : 6.93147180369123816490e-01), x);
    r = hn::NegMulAdd(n, splat<T>(kIsFloat ? -2.1219444005469e-4 : 1.90821492927058770002e-10), r);
    if constexpr (kIsFloat) {  // a minimax fit, good to 3e-9
      mantissa = polynomial(r, 0.00138146013F, 0.00836871528F, 0.0416683879F, 0.166665206F,
                            0.499999934F, 1.0F, 1.0F);
    } else {  // Taylor's series, good to 5e-18
      mantissa = polynomial(r, 1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800,
                            1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24,
                            1.0 / 6, 0.5, 1.0, 1.0);
    }
  }

  static HWY_INLINE V power_of_two(V rounded) {
    return hn::BitCast(Tag<T>(), hn::ShiftLeft<kMantissaBits>(hn::BitCast(Bits(), rounded)));
  }
};

// For x <= 0 or NaN. Results too small to be normal numbers become 0.
template <typename V>
HWY_INLINE V exp_of_nonpositive(V x) {
  using Parts = ExpParts<V>;
  const Parts parts(x);
  const auto underflows = hn::Lt(x, splat<hn::TFromV<V>>(Parts::kIsFloat ? -86.9 : -708.0));
  return hn::IfThenZeroElse(underflows,
                            hn::Mul(parts.mantissa, Parts::power_of_two(parts.rounded)));
}

template <typename V>
HWY_INLINE V exp(V x) {
  using Parts = ExpParts<V>;
  using T = hn::TFromV<V>;
  const T plain_limit = Parts::kIsFloat ? 86 : 707;
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), hn::Lt(hn::Abs(x), splat(plain_limit))))) {
    const Parts parts(x);
    return hn::Mul(parts.mantissa, Parts::power_of_two(parts.rounded));
  }
  // 2^n is applied in two halves, which reaches both infinity and the subnormal numbers. Lanes
  // that end at zero start there, since some CPUs take a slow path to underflow.
  const T limit = Parts::kIsFloat ? 104 : 746;
  const auto vanishes = hn::Lt(x, splat<T>(-limit));
  const Parts parts(hn::IfThenZeroElse(vanishes, at_most(x, splat(limit))));
  const V n = hn::Sub(parts.rounded, splat(Parts::kRounder));
  const V half = hn::MulAdd(n, splat<T>(0.5), splat(Parts::kRounder));
  const V rest = hn::Add(hn::Sub(parts.rounded, half), splat(Parts::kRounder));
  return hn::IfThenZeroElse(vanishes, hn::Mul(hn::Mul(parts.mantissa, Parts::power_of_two(half)),
                                              Parts::power_of_two(rest)));
}

template <typename V>
HWY_INLINE V sigmoid(V x) {
  const V one = splat<hn::TFromV<V>>(1);
  const V small = exp(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat<hn::TFromV<V>>(0)), small, one),
                 hn::Add(one, small));
}

template <typename V>
HWY_INLINE V silu(V x) {
  const V small = exp_of_nonpositive(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat<hn::TFromV<V>>(0)), hn::Mul(x, small), x),
                 hn::Add(splat<hn::TFromV<V>>(1), small));
}

using Floats = Vector<float>;

// `logarithm` need only be right for finite x above `pole`. This gives -infinity at the pole, NaN
// below it, and infinity for infinity.
HWY_INLINE Floats with_log_edges(Floats x, float pole, Floats logarithm) {
  const Floats outside = hn::IfThenElse(hn::Eq(x, splat(pole)), splat(kLowest<float>),
                                        splat(std::numeric_limits<float>::quiet_NaN()));
  const Floats inside = hn::IfThenElse(hn::Eq(x, splat(kHighest<float>)), x, logarithm);
  return hn::IfThenElse(hn::Lt(splat(pole), x), inside, outside);
}

HWY_INLINE Floats log(Floats x) { return with_log_edges(x, 0, hn::Log(Tag<float>(), x)); }

HWY_INLINE Floats log1p(Floats x) { return with_log_edges(x, -1, hn::Log1p(Tag<float>(), x)); }

HWY_INLINE Floats expm1(Floats x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(1.0F)), hn::Expm1(Tag<float>(), x),
                        hn::Sub(exp(x), splat(1.0F)));
}

HWY_INLINE Floats tanh(Floats x) { return nan_or(x, hn::Tanh(Tag<float>(), x)); }

// Minimax fits: erf(x) / x in x^2 below 1, and log(erfc(x)) from 1 to 4, where erf rounds to 1.
HWY_INLINE Floats erf(Floats x) {
  const Floats size = at_most(hn::Abs(x), splat(4.0F));
  const Floats near = hn::Mul(
      size, polynomial(hn::Mul(size, size), 7.88912179e-05F, -0.000802084195F, 0.00518953541F,
                       -0.0268544446F, 0.112836002F, -0.376126271F, 1.12837917F));
  const Floats log_rest = polynomial(size, 0.000133162526F, -0.00240182315F, 0.0195787342F,
                                     -0.0982640781F, -0.643826516F, -1.12362237F, -0.00120267607F);
  const Floats far = hn::Sub(splat(1.0F), exp_of_nonpositive(log_rest));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(1.0F)), near, far), x);
}

// relu(x) - |x| Q(|x|), where the normal tail Q is Abramowitz and Stegun's 26.2.19, good to 1.5e-7.
// It needs no exp. From 32 up the power overflows, and the tail is 0.
HWY_INLINE Floats gelu(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), splat(32.0F));
  Floats power = polynomial(size, 5.383e-6F, 4.88906e-5F, 3.80036e-5F, 0.0032776263F, 0.0211410061F,
                            0.049867347F, 1.0F);
  for (int i = 0; i < 4; ++i) power = hn::Mul(power, power);
  return hn::NegMulAdd(hn::Div(size, power), splat(0.5F), at_least(x, splat(0.0F)));
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
