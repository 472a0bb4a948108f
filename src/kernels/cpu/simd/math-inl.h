// Vector functions that are right on the whole number line. Highway's own are specified only for
// part of it (Exp turns NaN into 0, Log needs a positive finite input), and it has no erf.
#if defined(UPSLOPE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_MATH_INL_H
#undef UPSLOPE_MATH_INL_H
#else
#define UPSLOPE_MATH_INL_H
#endif

#include <bit>
#include <numbers>

#include "kernels/cpu/simd/piecewise.h"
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

// The same with the even and the odd terms summed side by side, which halves the latency.
template <typename V, typename... T>
HWY_INLINE V long_polynomial(V x, T... given) {
  const hn::TFromV<V> coefficients[] = {given...};
  constexpr int kLast = sizeof...(T) - 1;
  const V square = hn::Mul(x, x);
  V sums[] = {splat(coefficients[0]), splat(coefficients[1])};
  UPSLOPE_UNROLL
  for (int i = 2; i <= kLast; ++i)
    sums[i % 2] = hn::MulAdd(sums[i % 2], square, splat(coefficients[i]));
  return hn::MulAdd(sums[1 - kLast % 2], x, sums[kLast % 2]);
}

// ln 2 in two parts; the first is short enough for its product with an exponent to be exact.
template <typename T>
inline constexpr T kLn2High = std::is_same_v<T, float> ? 0.693359375 : 6.93147180369123816490e-01;
template <typename T>
inline constexpr T kLn2Low =
    std::is_same_v<T, float> ? -2.1219444005469e-4 : 1.90821492927058770002e-10;

// exp(x) = exp(rest) * 2^n, with exp(rest) within a factor of sqrt(2) of 1.
template <typename V>
struct ExpParts {
  using T = hn::TFromV<V>;
  using Bits = hn::RebindToSigned<Tag<T>>;
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  static constexpr int kMantissaBits = kIsFloat ? 23 : 52;
  // Adding this rounds to a whole number n, and leaves n plus the exponent's bias in the low bits.
  static constexpr T kRounder = kIsFloat ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  // For x below this in size, 2^n and exp(x) are normal numbers.
  static constexpr T kPlainLimit = kIsFloat ? 86 : 707;

  V rest;
  V rounded;  // n + kRounder

  HWY_INLINE explicit ExpParts(V x) {
    rounded = hn::MulAdd(x, splat<T>(std::numbers::log2e), splat(kRounder));
    const V n = hn::Sub(rounded, splat(kRounder));
    rest = hn::NegMulAdd(n, splat(kLn2Low<T>), hn::NegMulAdd(n, splat(kLn2High<T>), x));
  }

  // exp(rest). For float32 it is a minimax fit, good to 3e-9.
  HWY_INLINE V mantissa() const {
    if constexpr (kIsFloat) {
      return polynomial(rest, 0.00138146013F, 0.00836871528F, 0.0416683879F, 0.166665206F,
                        0.499999934F, 1.0F, 1.0F);
    } else {
      return hn::MulAdd(hn::MulAdd(curve(), rest, splat(1.0)), rest, splat(1.0));
    }
  }

  // (exp(rest) - 1 - rest) / rest^2, as a Chebyshev fit.
  HWY_INLINE V curve() const {
    if constexpr (kIsFloat) {
      return polynomial(rest, 0.0001989108F, 0.0013933731F, 0.0083333105F, 0.041666463F,
                        0.16666667F, 0.5F);
    } else {
      return long_polynomial(rest, 2.09147553258932e-09, 2.5105312729622103e-08,
                             2.755727347871858e-07, 2.755725517000089e-06, 2.480158732567746e-05,
                             0.0001984126987500228, 0.0013888888888883711, 0.008333333333326084,
                             0.04166666666666667, 0.1666666666666667, 0.5);
    }
  }

  static HWY_INLINE V power_of_two(V rounded) {
    return hn::BitCast(Tag<T>(), hn::ShiftLeft<kMantissaBits>(hn::BitCast(Bits(), rounded)));
  }
};

// The lane of `table` that the low bits of each index choose.
template <typename T, typename V>
HWY_INLINE Vector<T> look_up(const T* table, V indices) {
  const hn::RebindToSigned<Tag<T>> integers;
  auto lanes = hn::BitCast(integers, indices);
  // x86 ignores the other bits, but Highway may check them.
  if (!HWY_ARCH_X86 || HWY_IS_DEBUG_BUILD) lanes = hn::And(lanes, hn::Set(integers, kLanes<T> - 1));
  return hn::TableLookupLanes(load(table), hn::IndicesFromVec(Tag<T>(), lanes));
}

// Whether a vector holds the table of plain_exp.
template <typename T>
inline constexpr bool kHasExpTable = std::is_same_v<T, float> && kLanes<T> >= 8 && HWY_NATIVE_FMA;

// For x within the plain limit, or NaN. With a table it is exp(rest) * 2^(n / 8), and the smaller
// rest saves three multiply-adds.
template <typename V>
HWY_INLINE V plain_exp(V x) {
  if constexpr (kHasExpTable<hn::TFromV<V>>) {
    // The bits of 2^(j / 8), less the j << 20 that is added back with the exponent.
    alignas(64) static constexpr int32_t kPowers[] = {
        0x3F800000, 0x3F7B95C2, 0x3F7837F0, 0x3F75FED7, 0x3F7504F3, 0x3F75672A,
        0x3F7744FD, 0x3F7AC0C7, 0x3F800000, 0x3F7B95C2, 0x3F7837F0, 0x3F75FED7,
        0x3F7504F3, 0x3F75672A, 0x3F7744FD, 0x3F7AC0C7};
    constexpr float kRounder = 0x1.8p20;  // adding it rounds to eighths
    const V rounded = hn::MulAdd(x, splat<float>(std::numbers::log2e), splat(kRounder));
    const V n = hn::Sub(rounded, splat(kRounder));
    const V rest =
        hn::NegMulAdd(n, splat(kLn2Low<float>), hn::NegMulAdd(n, splat(kLn2High<float>), x));
    const auto eighths = hn::BitCast(Tag<int32_t>(), rounded);
    const V scale =
        hn::BitCast(Tag<float>(), hn::Add(look_up(kPowers, eighths), hn::ShiftLeft<20>(eighths)));
    // A minimax fit, good to 3e-8.
    const V excess = hn::Mul(rest, polynomial(rest, 0.16668F, 0.5000648F, 1.0F));
    return hn::MulAdd(scale, excess, scale);
  } else {
    const ExpParts<V> parts(x);
    return hn::Mul(parts.mantissa(), ExpParts<V>::power_of_two(parts.rounded));
  }
}

// For x <= 0 or NaN. Results too small to be normal numbers become 0.
template <typename V>
HWY_INLINE V exp_of_nonpositive(V x) {
  const auto underflows = hn::Lt(x, splat<hn::TFromV<V>>(ExpParts<V>::kIsFloat ? -86.9 : -708.0));
  return hn::IfThenZeroElse(underflows, plain_exp(x));
}

// exp(x), where mantissa_of(parts, y) gives exp(parts.rest) for the parts of y. That is x, unless
// the result is surely 0 or infinite.
template <typename V, typename Mantissa>
HWY_INLINE V exp_with(V x, const Mantissa& mantissa_of) {
  using Parts = ExpParts<V>;
  using T = hn::TFromV<V>;
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), hn::Lt(hn::Abs(x), splat(Parts::kPlainLimit))))) {
    const Parts parts(x);
    return hn::Mul(mantissa_of(parts, x), Parts::power_of_two(parts.rounded));
  }
  // 2^n is applied in two halves, which reaches both infinity and the subnormal numbers. Lanes
  // that end at zero start there, since some CPUs take a slow path to underflow.
  const T limit = Parts::kIsFloat ? 104 : 746;
  const auto vanishes = hn::Lt(x, splat<T>(-limit));
  const V bounded = hn::IfThenZeroElse(vanishes, at_most(x, splat(limit)));
  const Parts parts(bounded);
  const V n = hn::Sub(parts.rounded, splat(Parts::kRounder));
  const V half = hn::MulAdd(n, splat<T>(0.5), splat(Parts::kRounder));
  const V rest = hn::Add(hn::Sub(parts.rounded, half), splat(Parts::kRounder));
  return hn::IfThenZeroElse(vanishes,
                            hn::Mul(hn::Mul(mantissa_of(parts, bounded), Parts::power_of_two(half)),
                                    Parts::power_of_two(rest)));
}

template <typename V>
HWY_INLINE V exp(V x) {
  using T = hn::TFromV<V>;
  const auto is_plain = hn::Lt(hn::Abs(x), splat(ExpParts<V>::kPlainLimit));
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), is_plain))) return plain_exp(x);
  const V result = exp_with(x, [](const ExpParts<V>& parts, V)
                                   HWY_ATTR UPSLOPE_ALWAYS_INLINE { return parts.mantissa(); });
  // No lane's result may depend on its neighbours.
  return kHasExpTable<T> ? hn::IfThenElse(is_plain, plain_exp(x), result) : result;
}

// For x within the plain limit.
template <typename V>
HWY_INLINE V plain_expm1(V x) {
  const ExpParts<V> parts(x);
  const V scale = ExpParts<V>::power_of_two(parts.rounded);
  const V excess = hn::MulAdd(hn::Mul(parts.rest, parts.rest), parts.curve(), parts.rest);
  return hn::MulAdd(scale, excess, hn::Sub(scale, splat<hn::TFromV<V>>(1)));
}

template <typename V>
HWY_INLINE V expm1(V x) {
  using T = hn::TFromV<V>;
  const V result = hn::CopySign(plain_expm1(at_least(x, splat<T>(-40))), x);
  const auto is_huge = hn::Lt(splat(ExpParts<V>::kPlainLimit), x);
  return HWY_LIKELY(hn::AllFalse(Tag<T>(), is_huge)) ? result
                                                     : hn::IfThenElse(is_huge, exp(x), result);
}

// From 20 up it rounds to 1.
template <typename V>
HWY_INLINE V tanh(V x) {
  using T = hn::TFromV<V>;
  const V size = at_most(hn::Abs(x), splat<T>(20));
  const V growth = plain_expm1(hn::Add(size, size));
  return hn::CopySign(hn::Div(growth, hn::Add(growth, splat<T>(2))), x);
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

// x = (1 + fraction) * 2^exponent, with 1 + fraction within a factor of sqrt(2) of 1.
template <typename V>
struct LogParts {
  using T = hn::TFromV<V>;
  using Word = hwy::MakeUnsigned<T>;
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  static constexpr int kMantissaBits = kIsFloat ? 23 : 52;

  V fraction;
  V exponent;
  V scale;  // 2^-exponent, if that is a normal number

  // For a positive normal number.
  HWY_INLINE explicit LogParts(V x) {
    constexpr Word kOne = std::bit_cast<Word>(T{1});
    constexpr Word kLeast = std::bit_cast<Word>(std::numbers::sqrt2_v<T> / 2);
    constexpr T kCarrier = Word{1} << kMantissaBits;  // its low bits count ones
    const auto real = [](Vector<Word> bits) HWY_ATTR { return hn::BitCast(Tag<T>(), bits); };
    const Vector<Word> bits = hn::BitCast(Tag<Word>(), x);
    const Vector<Word> biased = hn::ShiftRight<kMantissaBits>(hn::Add(bits, splat(kOne - kLeast)));
    const Vector<Word> shift = hn::Sub(splat(kOne), hn::ShiftLeft<kMantissaBits>(biased));
    fraction = hn::Sub(real(hn::Add(bits, shift)), splat<T>(1));
    exponent = hn::Sub(hn::Or(real(biased), splat(kCarrier)),
                       splat<T>(kCarrier + (kOne >> kMantissaBits)));
    scale = real(hn::Add(splat(kOne), shift));
  }

  // For a subnormal number too.
  static HWY_INLINE LogParts of_any(V x) {
    const auto is_tiny = hn::Lt(x, splat(std::numeric_limits<T>::min()));
    LogParts parts(hn::IfThenElse(is_tiny, hn::Mul(x, splat<T>(0x1p64)), x));
    parts.exponent = hn::Sub(parts.exponent, hn::IfThenElseZero(is_tiny, splat<T>(64)));
    return parts;
  }

  // With s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - series), for a series in s^2.
  HWY_INLINE V logarithm() const {
    const V s = hn::Div(fraction, hn::Add(fraction, splat<T>(2)));
    const V z = hn::Mul(s, s);
    V series;
    if constexpr (kIsFloat) {
      series = polynomial(z, 0.29580054F, 0.39988777F, 0.66666687F);
    } else {
      series = long_polynomial(z, 0.14616585424888623, 0.15331710618210773, 0.18182889455674947,
                               0.22222211130259878, 0.2857142862600327, 0.39999999999899444,
                               0.666666666666667);
    }
    const V small =
        hn::NegMulAdd(s, hn::NegMulAdd(series, z, fraction), hn::Mul(exponent, splat(kLn2Low<T>)));
    return hn::MulAdd(exponent, splat(kLn2High<T>), hn::Add(fraction, small));
  }
};

// `logarithm` need only be right for finite x above 0. This gives -infinity at 0, NaN below it, and
// infinity for infinity.
template <typename V>
HWY_INLINE V with_log_edges(V x, V logarithm) {
  using T = hn::TFromV<V>;
  const V outside = hn::IfThenElse(hn::Eq(x, splat<T>(0)), splat(kLowest<T>),
                                   splat(std::numeric_limits<T>::quiet_NaN()));
  const V inside = hn::IfThenElse(hn::Eq(x, splat(kHighest<T>)), x, logarithm);
  return hn::IfThenElse(hn::Lt(splat<T>(0), x), inside, outside);
}

template <typename V>
HWY_INLINE V log(V x) {
  using T = hn::TFromV<V>;
  const auto is_normal =
      hn::And(hn::Le(splat(std::numeric_limits<T>::min()), x), hn::Lt(x, splat(kHighest<T>)));
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), is_normal))) return LogParts<V>(x).logarithm();
  return with_log_edges(x, LogParts<V>::of_any(x).logarithm());
}

template <typename V>
HWY_INLINE V log1p(V x) {
  using T = hn::TFromV<V>;
  const V sum = hn::Add(x, splat<T>(1));
  LogParts<V> parts(sum);
  // The sum has lost low bits of x, so the fraction is taken from x itself.
  parts.fraction = hn::MulAdd(x, parts.scale, hn::Sub(parts.scale, splat<T>(1)));
  const V result = hn::CopySign(parts.logarithm(), x);
  const auto is_plain = hn::And(hn::Lt(splat<T>(0), sum), hn::Lt(sum, splat<T>(0x1p100)));
  return HWY_LIKELY(hn::AllTrue(Tag<T>(), is_plain)) ? result
                                                     : hn::IfThenElse(is_plain, result, log(sum));
}

using Floats = Vector<float>;

template <typename V>
HWY_INLINE V piecewise(const Piecewise& function, V x) {
  const V size = at_most(hn::Abs(x), splat(function.limit));
  const V key = hn::MulAdd(size, splat(function.scale), splat(1.0F));
  const auto piece = hn::ShiftRight<21>(hn::BitCast(Tag<int32_t>(), key));
  const V offset = hn::Sub(size, look_up(function.centres, piece));
  V sum = look_up(function.coefficients[Piecewise::kDegree], piece);
  UPSLOPE_UNROLL
  for (int power = Piecewise::kDegree - 1; power >= 0; --power)
    sum = hn::MulAdd(sum, offset, look_up(function.coefficients[power], piece));
  return hn::CopySign(sum, x);
}

// Minimax fits: erf(x) / x in x^2 below 1, and log(erfc(x)) from 1 to 4, where erf rounds to 1.
HWY_INLINE Floats erf(Floats x) {
  if constexpr (kLanes<float> == Piecewise::kPieces) return piecewise(kErfPieces, x);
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

// erfc(x) for x >= 0, given x^2. The Chebyshev fit is of erfc(x) exp(x^2) (x + 1/2), in
// t = (x - 4) / (x + 4). From 28 up, erfc is 0.
HWY_INLINE Vector<double> erfc(Vector<double> x, Vector<double> square) {
  const Vector<double> size = at_most(x, splat(28.0));
  const Vector<double> t = hn::Div(hn::Sub(size, splat(4.0)), hn::Add(size, splat(4.0)));
  const Vector<double> fit = long_polynomial(
      t, -4.453104331967311e-09, -4.728135762457846e-09, 5.0906237375749856e-08,
      2.9416153164572175e-08, -4.093831281457893e-07, 1.5497201005415773e-07, 2.853413737534132e-06,
      -5.616043011702367e-06, -1.2199304676756453e-05, 7.531283570684716e-05,
      -9.962834820212812e-05, -0.00037888715308466854, 0.0025159849761645764, -0.008098866947979927,
      0.01858375777121038, -0.033165182913646396, 0.04686641749899231, -0.050519533017790316,
      0.03404852712735106, 0.007689826051303066, -0.06981055842028128, 0.6164975593127763);
  return hn::Mul(hn::Div(fit, hn::Add(size, splat(0.5))), exp(hn::Neg(square)));
}

// Below 1, a Chebyshev fit of erf(x) / x - 1 in x^2. From 6 up it rounds to 1.
HWY_INLINE Vector<double> erf(Vector<double> x) {
  const Vector<double> size = at_most(hn::Abs(x), splat(6.0));
  const Vector<double> z = hn::Mul(size, size);
  const Vector<double> excess =
      long_polynomial(z, -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
                      1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
                      -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777,
                      0.11283791670945006, -0.37612638903183543, 0.12837916709551256);
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(1.0)), hn::MulAdd(size, excess, size),
                                     hn::Sub(splat(1.0), erfc(size, z))),
                      x);
}

HWY_INLINE Vector<double> gelu(Vector<double> x) {
  const Vector<double> half = hn::Mul(x, splat(0.5));
  const Vector<double> tails =
      erfc(hn::Mul(hn::Abs(x), splat(std::numbers::sqrt2 / 2)), hn::Mul(x, half));
  return hn::Mul(half, hn::IfThenElse(hn::Lt(x, splat(0.0)), tails, hn::Sub(splat(2.0), tails)));
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
