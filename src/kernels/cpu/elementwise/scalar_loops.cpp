#include "kernels/cpu/elementwise/scalar_loops.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise/scalar_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/elementwise/map-inl.h"
#include "kernels/cpu/simd/division-inl.h"
#include "kernels/cpu/simd/math-inl.h"
#include "kernels/cpu/simd/powers-inl.h"
#include "kernels/cpu/simd/trigonometry-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

constexpr bool is_one_of(ScalarOp op, std::initializer_list<ScalarOp> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

constexpr bool is_division(ScalarOp op) {
  return is_one_of(op,
                   {ScalarOp::div, ScalarOp::floor_divide, ScalarOp::remainder, ScalarOp::fmod});
}

// The rest go one element at a time.
template <ScalarOp Op, typename T>
constexpr bool is_vectorized() {
  using enum ScalarOp;
  if (std::is_integral_v<T>)
    return Op != pow && (!is_division(Op) || (std::is_signed_v<T> && kLanes<T> > 1));
  if (is_one_of(Op, {sin, cos, pow, floor_divide, remainder, fmod})) return HWY_NATIVE_FMA;
  // Highway's scalar target rounds through a 32-bit integer, and halves away from zero.
  return kLanes<T> > 1 || !is_one_of(Op, {floor, ceil, round, trunc});
}

// Whether it takes so few instructions that the loop around it matters.
constexpr bool is_light(ScalarOp op) {
  using enum ScalarOp;
  return !is_division(op) && !is_one_of(op, {sqrt, exp, expm1, log, log1p, sin, cos, tanh, sigmoid,
                                             erf, pow, atan, silu, gelu});
}

template <typename T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  uint64_t result = 1;
  auto factor = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return static_cast<T>(result);
}

template <ScalarOp Op, typename T>
T apply_to_integers(T a, T b) {
  if (Op == ScalarOp::pow) return integer_power(a, b);
  if (b == 0) fail("{}: integer division by zero", info(Op).name);
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) {  // the lowest number over -1 would trap
    return Op == ScalarOp::div || Op == ScalarOp::floor_divide
               ? static_cast<T>(-static_cast<uint64_t>(a))
               : 0;
  }
  const bool rounds_up = std::is_signed_v<T> && a % b != 0 && (static_cast<int64_t>(a ^ b) < 0);
  if (Op == ScalarOp::div) return a / b;
  if (Op == ScalarOp::floor_divide) return a / b - (rounds_up ? 1 : 0);
  return a % b + (Op == ScalarOp::remainder && rounds_up ? b : 0);
}

template <typename T>
T remainder_of_reals(T a, T b) {
  const T rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(T{0}, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

template <ScalarOp Op, typename T>
T apply_to_reals(T a, T b) {
  switch (Op) {
    case ScalarOp::floor:
      return std::floor(a);
    case ScalarOp::ceil:
      return std::ceil(a);
    case ScalarOp::round:
      return std::nearbyint(a);
    case ScalarOp::trunc:
      return std::trunc(a);
    case ScalarOp::sin:
      return std::sin(a);
    case ScalarOp::cos:
      return std::cos(a);
    case ScalarOp::fmod:
      return std::fmod(a, b);
    case ScalarOp::remainder:
      return remainder_of_reals(a, b);
    case ScalarOp::floor_divide: {
      // floor(a / b) would be one too high when the quotient rounds up to a whole number.
      const T rest = std::fmod(a, b);
      if (std::isnan(rest)) return a / b;
      return std::nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    }
    default:
      return std::pow(a, b);
  }
}

template <ScalarOp Op, typename V>
HWY_INLINE auto compare(V a, V b) {
  if constexpr (Op == ScalarOp::eq) return hn::Eq(a, b);
  if constexpr (Op == ScalarOp::lt) return hn::Lt(a, b);
  if constexpr (Op == ScalarOp::le && std::is_floating_point_v<hn::TFromV<V>>) return hn::Le(a, b);
  return hn::Not(hn::Lt(b, a));
}

// x86 cannot multiply bytes, but the low byte of a wider product depends only on the low bytes.
template <typename T>
HWY_INLINE Vector<T> multiply(Vector<T> a, Vector<T> b) {
  if constexpr (sizeof(T) == 1) {
    const Vector<uint16_t> x = hn::BitCast(Tag<uint16_t>(), a);
    const Vector<uint16_t> y = hn::BitCast(Tag<uint16_t>(), b);
    const Vector<uint16_t> low_byte = splat<uint16_t>(0xFF);
    return hn::BitCast(Tag<T>(), hn::Or(hn::And(hn::Mul(x, y), low_byte),
                                        hn::Mul(hn::ShiftRight<8>(x), hn::AndNot(low_byte, y))));
  } else {
    return hn::Mul(a, b);
  }
}

template <ScalarOp Op, typename T>
HWY_INLINE Vector<T> divide_integers(Vector<T> a, Vector<T> b) {
  constexpr bool kFloors = Op == ScalarOp::floor_divide || Op == ScalarOp::remainder;
  constexpr bool kWantsRest = Op == ScalarOp::fmod || Op == ScalarOp::remainder;
  hn::Mask<Tag<T>> done;
  const Vector<T> result = divide_as_doubles<kFloors, kWantsRest>(a, b, done);
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), done))) return result;
  return finish_lanes<T>(result, done, a, b, &apply_to_integers<Op, T>);
}

template <ScalarOp Op, typename T>
HWY_INLINE Vector<T> apply(Vector<T> a, Vector<T> b, Vector<T> c) {
  const Vector<T> zero = splat<T>(0);
  const Vector<T> one = splat<T>(1);
  constexpr bool kIsReal = std::is_floating_point_v<T>;
  if constexpr (Op == ScalarOp::neg && kIsReal) return hn::Neg(a);
  if constexpr (Op == ScalarOp::neg && !kIsReal) return hn::Sub(zero, a);
  if constexpr (Op == ScalarOp::abs && kIsReal) return hn::Abs(a);
  if constexpr (Op == ScalarOp::abs && !kIsReal)
    return hn::IfThenElse(hn::Lt(a, zero), hn::Sub(zero, a), a);
  if constexpr (Op == ScalarOp::sign) {
    return hn::IfThenElse(hn::Lt(zero, a), one,
                          hn::IfThenElse(hn::Lt(a, zero), hn::Sub(zero, one), a));
  }
  if constexpr (Op == ScalarOp::relu) return at_least(a, zero);
  if constexpr (Op == ScalarOp::floor) return hn::Floor(a);
  if constexpr (Op == ScalarOp::ceil) return hn::Ceil(a);
  if constexpr (Op == ScalarOp::round) return hn::Round(a);
  if constexpr (Op == ScalarOp::trunc) return hn::Trunc(a);
  if constexpr (Op == ScalarOp::sqrt) return hn::Sqrt(a);
  if constexpr (Op == ScalarOp::exp) return exp(a);
  if constexpr (Op == ScalarOp::expm1) return expm1(a);
  if constexpr (Op == ScalarOp::log) return log(a);
  if constexpr (Op == ScalarOp::log1p) return log1p(a);
  if constexpr (Op == ScalarOp::sin || Op == ScalarOp::cos)
    return sine_or_cosine<Op == ScalarOp::cos>(a);
  if constexpr (Op == ScalarOp::atan) return atan(a);
  if constexpr (Op == ScalarOp::tanh) return tanh(a);
  if constexpr (Op == ScalarOp::sigmoid) return sigmoid(a);
  if constexpr (Op == ScalarOp::erf) return erf(a);
  if constexpr (Op == ScalarOp::silu) return silu(a);
  if constexpr (Op == ScalarOp::gelu) return gelu(a);
  if constexpr (Op == ScalarOp::hardswish) {
    const Vector<T> line = hn::Mul(hn::Add(a, splat<T>(3)), splat<T>(1.0 / 6));
    return hn::Mul(a, at_most(at_least(line, zero), one));
  }
  if constexpr (Op == ScalarOp::add) return hn::Add(a, b);
  if constexpr (Op == ScalarOp::sub) return hn::Sub(a, b);
  if constexpr (Op == ScalarOp::mul) return multiply<T>(a, b);
  if constexpr (is_division(Op) && !kIsReal) return divide_integers<Op, T>(a, b);
  if constexpr (Op == ScalarOp::div && kIsReal) return hn::Div(a, b);
  if constexpr (Op == ScalarOp::floor_divide && kIsReal) return floored_quotient(a, b);
  if constexpr (Op == ScalarOp::remainder && kIsReal) return floored_remainder(a, b);
  if constexpr (Op == ScalarOp::fmod && kIsReal) return fmod(a, b);
  if constexpr (Op == ScalarOp::pow) return pow(a, b);
  if constexpr (Op == ScalarOp::minimum) return minimum(a, b);
  if constexpr (Op == ScalarOp::maximum) return maximum(a, b);
  if constexpr (Op == ScalarOp::eq || Op == ScalarOp::lt || Op == ScalarOp::le)
    return hn::IfThenElseZero(compare<Op>(a, b), one);
  if constexpr (Op == ScalarOp::ne) return hn::IfThenZeroElse(hn::Eq(a, b), one);
  if constexpr (Op == ScalarOp::bitwise_and) return hn::And(a, b);
  if constexpr (Op == ScalarOp::bitwise_or) return hn::Or(a, b);
  if constexpr (Op == ScalarOp::bitwise_xor) return hn::Xor(a, b);
  if constexpr (Op == ScalarOp::where) return hn::IfThenElse(hn::Eq(a, zero), c, b);
  if constexpr (Op == ScalarOp::clamp) return minimum(maximum(a, b), c);
}

template <ScalarOp Op, typename T>
void loop(const LoopOperand* operands, const LoopTarget& target, const std::byte* upcoming) {
  constexpr int kArity = info(Op).arity;
  if constexpr (is_vectorized<Op, T>()) {
    map_vectors<T, kArity, is_light(Op)>(
        operands, target, upcoming, [](const Vector<T>* v) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
          return apply<Op, T>(v[0], v[kArity > 1 ? 1 : 0], v[kArity - 1]);
        });
  } else if constexpr (std::is_floating_point_v<T>) {
    map_elements<T, &apply_to_reals<Op, T>>(operands[0], operands[kArity - 1], target);
  } else {
    map_elements<T, &apply_to_integers<Op, T>>(operands[0], operands[1], target);
  }
}

template <ScalarOp Op, typename T>
void selecting_loop(const LoopOperand* operands, const LoopTarget& target,
                    const std::byte* upcoming) {
  map_vectors<T, 4, true>(operands, target, upcoming, [](const Vector<T>* v) HWY_ATTR {
    return hn::IfThenElse(compare<Op>(v[0], v[1]), v[2], v[3]);
  });
}

// The commonest exponents need no logarithm.
template <typename T>
void power_loop(const LoopOperand* operands, const LoopTarget& target, const std::byte* upcoming) {
  const T y = *reinterpret_cast<const T*>(operands[1].data);
  const T size = std::abs(y);
  if (!operands[1].is_broadcast || operands[1].row_bytes != 0 ||
      !(size == 0.5 || size == 1 || size == 2 || y == 3)) {
    return loop<ScalarOp::pow, T>(operands, target, upcoming);
  }
  map_vectors<T, 1, false>(operands, target, upcoming, [=](const Vector<T>* v) HWY_ATTR {
    const Vector<T> x = v[0];
    Vector<T> power = x;
    if (size < 1) power = hn::Abs(hn::IfThenElse(hn::Eq(x, splat(kLowest<T>)), x, hn::Sqrt(x)));
    if (size > 1) power = hn::Mul(power, x);
    if (size > 2) power = hn::Mul(power, x);
    return y < 0 ? hn::Div(splat<T>(1), power) : power;
  });
}

template <ScalarOp Op, typename T>
constexpr ScalarLoop loop_if_defined() {
  using enum ScalarOp;
  constexpr Domain kExcluded = std::is_floating_point_v<T> ? Domain::integer : Domain::floating;
  constexpr bool kIsTooNarrow =
      std::is_integral_v<T> && sizeof(T) < (Op == pow ? 8 : 4) && !is_light(Op);
  if constexpr (info(Op).arity == 0 || info(Op).domain == kExcluded || kIsTooNarrow) {
    return nullptr;
  } else if constexpr (std::is_floating_point_v<T> && Op == pow) {
    return &power_loop<T>;
  } else if constexpr (std::is_unsigned_v<T> &&
                       is_one_of(Op, {neg, add, sub, mul, eq, ne, bitwise_and, bitwise_or,
                                      bitwise_xor, where})) {
    return &loop<Op, std::make_signed_t<T>>;  // the bits are the same
  } else {
    return &loop<Op, T>;
  }
}

template <typename T>
constexpr ScalarLoops make_loops() {
  ScalarLoops loops{
#define UPSLOPE_LOOP(name, arity, domain) loop_if_defined<ScalarOp::name, T>(),
      .plain = {UPSLOPE_SCALAR_OPS(UPSLOPE_LOOP)},
#undef UPSLOPE_LOOP
      .long_row_bytes = kLongRowBytes};
  loops.selecting[static_cast<size_t>(ScalarOp::eq)] = &selecting_loop<ScalarOp::eq, T>;
  loops.selecting[static_cast<size_t>(ScalarOp::lt)] = &selecting_loop<ScalarOp::lt, T>;
  loops.selecting[static_cast<size_t>(ScalarOp::le)] = &selecting_loop<ScalarOp::le, T>;
  return loops;
}

template <typename T>
constexpr ScalarLoops kLoops = make_loops<T>();

}  // namespace

const ScalarLoops* find_scalar_loops(DType compute) {
  if (compute == DType::float32) return &kLoops<float>;
  if (compute == DType::float64) return &kLoops<double>;
  if (compute == DType::int64) return &kLoops<int64_t>;
  if (compute == DType::uint64) return &kLoops<uint64_t>;
#if HWY_TARGET != HWY_SCALAR
  if (compute == DType::int8) return &kLoops<int8_t>;
  if (compute == DType::uint8) return &kLoops<uint8_t>;
  if (compute == DType::int16) return &kLoops<int16_t>;
  if (compute == DType::int32) return &kLoops<int32_t>;
#endif
  return nullptr;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_scalar_loops);

const ScalarLoops* scalar_loops(DType compute) {
  if (compute == DType::boolean || (is_floating(compute) && item_size(compute) == 2))
    return packed_loops(compute);
  return HWY_DYNAMIC_DISPATCH(find_scalar_loops)(compute);
}

}  // namespace upslope::cpu
#endif
