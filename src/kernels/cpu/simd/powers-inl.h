// pow, with the special cases of C's. It needs a fused multiply-add.
#if defined(UPSLOPE_POWERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_POWERS_INL_H
#undef UPSLOPE_POWERS_INL_H
#else
#define UPSLOPE_POWERS_INL_H
#endif

#include "kernels/cpu/simd/fallbacks-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// A double-double: the sum of two numbers, of which `low` is far the smaller.
struct DoubleDouble {
  Doubles high;
  Doubles low;
};

// For |a| >= |b|, or a = 0.
HWY_INLINE DoubleDouble exact_sum(Doubles a, Doubles b) {
  const Doubles high = hn::Add(a, b);
  return {high, hn::Add(hn::Sub(a, high), b)};
}

HWY_INLINE DoubleDouble exact_product(Doubles a, Doubles b) {
  const Doubles high = hn::Mul(a, b);
  return {high, hn::MulSub(a, b, high)};
}

// log x to about 64 bits: n log 2 + 2 s + 2/3 s^3 + s^5 (2/5 + ...), where s is f / (2 + f).
HWY_INLINE DoubleDouble precise_log(const LogParts<Doubles>& parts) {
  const Doubles f = parts.fraction;
  const DoubleDouble divisor = exact_sum(splat(2.0), f);
  const Doubles inverse = hn::Div(splat(1.0), divisor.high);
  const Doubles s = hn::Mul(f, inverse);
  const Doubles s_low =
      hn::Mul(hn::NegMulAdd(s, divisor.low, hn::NegMulAdd(s, divisor.high, f)), inverse);
  const DoubleDouble square = exact_product(s, s);
  const Doubles z = square.high;
  const DoubleDouble cube = exact_product(z, s);
  const DoubleDouble third_term = exact_product(cube.high, splat(2.0 / 3));
  Doubles low = long_polynomial(z, 0.11723178623919275, 0.11706236339486488, 0.13334804693847518,
                                0.15384594962518428, 0.18181818335392802, 0.22222222221655885,
                                0.28571428571429364, 0.4);
  low = hn::MulAdd(cube.high, hn::MulAdd(low, z, splat(3.700743415417188e-17)), third_term.low);
  low = hn::MulAdd(hn::MulAdd(square.low, s, cube.low), splat(2.0 / 3), low);
  low = hn::MulAdd(s_low, polynomial(z, 2.0, 2.0, 2.0), low);  // the series' derivative
  low = hn::MulAdd(parts.exponent, splat(kLn2Low<double>), low);
  const DoubleDouble first =
      exact_sum(hn::Mul(parts.exponent, splat(kLn2High<double>)), hn::Add(s, s));
  const DoubleDouble second = exact_sum(first.high, third_term.high);
  return exact_sum(second.high, hn::Add(hn::Add(first.low, second.low), low));
}

// Nearly always rounded correctly, so that a power that a double can hold is exact.
HWY_INLINE Doubles precise_exp(const DoubleDouble& x) {
  return exp_with(x.high, [&](const ExpParts<Doubles>& parts,
                              Doubles high) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    const Doubles n = hn::Sub(parts.rounded, splat(ExpParts<Doubles>::kRounder));
    const Doubles low = hn::IfThenElseZero(hn::Eq(high, x.high), x.low);
    const auto [r, r_low] = exact_sum(hn::NegMulAdd(n, splat(kLn2High<double>), high),
                                      hn::NegMulAdd(n, splat(kLn2Low<double>), low));
    const DoubleDouble half_square = exact_product(hn::Mul(r, splat(0.5)), r);
    const DoubleDouble first = exact_sum(splat(1.0), r);
    const DoubleDouble second = exact_sum(first.high, half_square.high);
    const Doubles series = long_polynomial(
        r, 3.216874689284834e-10, 4.18295106517864e-09, 5.010415578551476e-08,
        5.511454695743716e-07, 5.511463848008712e-06, 4.960317465135492e-05, 0.0003968253968253278,
        0.0027777777777767422, 0.016666666666666666, 0.08333333333333334, 0.3333333333333333);
    const Doubles errors =
        hn::Add(hn::Add(first.low, second.low), hn::MulAdd(r_low, second.high, half_square.low));
    return hn::Add(second.high, hn::MulAdd(hn::Mul(half_square.high, r), series, errors));
  });
}

// x^y for x >= 0, except where y log x is 0 times infinity.
HWY_INLINE Doubles power_of_size(Doubles x, Doubles y) {
  const DoubleDouble logarithm = precise_log(LogParts<Doubles>::of_any(x));
  const DoubleDouble product = exact_product(with_log_edges(x, logarithm.high), y);
  return precise_exp({product.high, hn::MulAdd(logarithm.low, y, product.low)});
}

// 2^(y log2 x) in float64, with fits that are good to 40 bits.
HWY_INLINE Floats power_of_size(Floats x, Floats y) {
  const LogParts<Floats> parts = LogParts<Floats>::of_any(x);
  const auto power = [](Doubles fraction, Doubles whole,
                        Doubles exponent) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    const Doubles s = hn::Div(fraction, hn::Add(fraction, splat(2.0)));
    const Doubles series =
        long_polynomial(hn::Mul(s, s), 0.282887039415609, 0.31990667036892445, 0.4122092271136529,
                        0.5770779426322548, 0.9617966941123531, 2.8853900817778504);
    const Doubles t = at_most(
        at_least(hn::Mul(hn::MulAdd(s, series, whole), exponent), splat(-200.0)), splat(200.0));
    const Doubles rounded = hn::Add(t, splat(ExpParts<Doubles>::kRounder));
    const Doubles rest = hn::Sub(t, hn::Sub(rounded, splat(ExpParts<Doubles>::kRounder)));
    return hn::Mul(
        long_polynomial(rest, 1.3255224878668817e-06, 1.5310079402249296e-05,
                        0.00015403455852453838, 0.0013333450568000645, 0.009618129159402558,
                        0.05550410941205933, 0.2402265069581299, 0.6931471805459335, 1.0),
        ExpParts<Doubles>::power_of_two(rounded));
  };
  return in_float64(power, parts.fraction, with_log_edges(x, parts.exponent), y);
}

template <typename V>
HWY_INLINE V pow(V x, V y) {
  using T = hn::TFromV<V>;
  const V zero = splat<T>(0);
  const V one = splat<T>(1);
  if (hn::AllTrue(Tag<T>(), hn::Eq(y, zero))) return one;
  const V size = hn::Abs(x);
  const auto is_one = hn::Or(hn::Eq(y, zero), hn::Eq(size, one));
  const V power = hn::IfThenElse(is_one, one, power_of_size(size, y));
  const V half = hn::Mul(y, splat<T>(0.5));
  const auto is_whole = hn::Eq(hn::Trunc(y), y);
  const auto is_odd = hn::AndNot(hn::Eq(hn::Trunc(half), half), is_whole);
  const auto has_no_root =
      hn::AndNot(is_whole, hn::And(hn::Lt(x, zero), hn::Lt(size, splat(kHighest<T>))));
  return hn::IfThenElse(has_no_root, splat(std::numeric_limits<T>::quiet_NaN()),
                        hn::IfThenElse(is_odd, hn::CopySign(power, x), power));
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
