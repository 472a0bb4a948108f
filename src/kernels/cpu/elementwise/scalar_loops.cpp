#include "kernels/cpu/elementwise/scalar_loops.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "core/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise/scalar_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Integer division is rare, and float64 is for checking answers: those go one element at a time.
template <ScalarOp Op, typename T>
constexpr bool is_vectorized() {
  if (Op == ScalarOp::sin || Op == ScalarOp::cos || Op == ScalarOp::floor_divide ||
      Op == ScalarOp::remainder || Op == ScalarOp::fmod || Op == ScalarOp::pow ||
      Op == ScalarOp::atan) {
    return false;
  }
  if (Op == ScalarOp::expm1 || Op == ScalarOp::log || Op == ScalarOp::log1p ||
      Op == ScalarOp::tanh || Op == ScalarOp::erf || Op == ScalarOp::gelu) {
    return std::is_same_v<T, float>;
  }
  // Highway's scalar target rounds through a 32-bit integer, and halves away from zero.
  if (Op == ScalarOp::floor || Op == ScalarOp::ceil || Op == ScalarOp::round ||
      Op == ScalarOp::trunc)
    return kLanes<T> > 1;
  return Op != ScalarOp::div || std::is_floating_point_v<T>;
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
  if constexpr (Op == ScalarOp::mul) return hn::Mul(a, b);
  if constexpr (Op == ScalarOp::div) return hn::Div(a, b);
  if constexpr (Op == ScalarOp::minimum) return minimum(a, b);
  if constexpr (Op == ScalarOp::maximum) return maximum(a, b);
  if constexpr (Op == ScalarOp::eq) return hn::IfThenElseZero(hn::Eq(a, b), one);
  if constexpr (Op == ScalarOp::ne) return hn::IfThenZeroElse(hn::Eq(a, b), one);
  if constexpr (Op == ScalarOp::lt) return hn::IfThenElseZero(hn::Lt(a, b), one);
  if constexpr (Op == ScalarOp::le)
    return hn::IfThenElseZero(hn::Or(hn::Lt(a, b), hn::Eq(a, b)), one);
  if constexpr (Op == ScalarOp::bitwise_and) return hn::And(a, b);
  if constexpr (Op == ScalarOp::bitwise_or) return hn::Or(a, b);
  if constexpr (Op == ScalarOp::bitwise_xor) return hn::Xor(a, b);
  if constexpr (Op == ScalarOp::where) return hn::IfThenElse(hn::Eq(a, zero), c, b);
  if constexpr (Op == ScalarOp::clamp) return minimum(maximum(a, b), c);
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
  const bool rounds_up = std::is_signed_v<T> && a % b != 0 && ((a ^ b) >> 63) != 0;
  if (Op == ScalarOp::div) return a / b;
  if (Op == ScalarOp::floor_divide) return a / b - (rounds_up ? 1 : 0);
  return a % b + (Op == ScalarOp::remainder && rounds_up ? b : 0);
}

template <typename T>
T floored_remainder(T a, T b) {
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
    case ScalarOp::expm1:
      return std::expm1(a);
    case ScalarOp::log:
      return std::log(a);
    case ScalarOp::log1p:
      return std::log1p(a);
    case ScalarOp::tanh:
      return std::tanh(a);
    case ScalarOp::erf:
      return std::erf(a);
    case ScalarOp::gelu:
      return a * std::erfc(-a / std::numbers::sqrt2_v<T>) / 2;
    case ScalarOp::sin:
      return std::sin(a);
    case ScalarOp::cos:
      return std::cos(a);
    case ScalarOp::atan:
      return std::atan(a);
    case ScalarOp::fmod:
      return std::fmod(a, b);
    case ScalarOp::remainder:
      return floored_remainder(a, b);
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

template <ScalarOp Op, typename T>
HWY_INLINE void loop_over_row(LoopOperand a, LoopOperand b, LoopOperand c, std::byte* result,
                              int64_t count, const std::byte* upcoming) {
  const auto at = [](const LoopOperand& operand, int64_t index) HWY_ATTR {
    return reinterpret_cast<const T*>(operand.data) + (index & operand.mask);
  };
  auto* out = reinterpret_cast<T*>(result);
  if constexpr (is_vectorized<Op, T>()) {
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      __builtin_prefetch(upcoming + i * sizeof(T));
      store(apply<Op, T>(load(at(a, i)), load(at(b, i)), load(at(c, i))), out + i);
    }
    if (const int64_t rest = count - i; rest > 0) {
      store_first(apply<Op, T>(load_first(at(a, i), rest), load_first(at(b, i), rest),
                               load_first(at(c, i), rest)),
                  out + i, rest);
    }
  } else if constexpr (std::is_floating_point_v<T>) {
    for (int64_t i = 0; i < count; ++i) out[i] = apply_to_reals<Op>(*at(a, i), *at(b, i));
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = apply_to_integers<Op>(*at(a, i), *at(b, i));
  }
}

template <ScalarOp Op, typename T>
void loop(const LoopOperand* operands, const LoopTarget& given, const std::byte* upcoming) {
  const LoopTarget target = given;  // which no store can then change
  const LoopOperand a = operands[0];
  const LoopOperand b = operands[info(Op).arity > 1 ? 1 : 0];
  const LoopOperand c = operands[info(Op).arity > 2 ? 2 : 0];
  // The CPU does not foresee rows that lie apart, such as those of a block of a product.
  const int64_t row_bytes = target.columns * sizeof(T);
  const LoopOperand ahead =
      a.mask != 0 && a.row_bytes > row_bytes ? a.row(2) : LoopOperand{upcoming, row_bytes, -1};
  for (int64_t row = 0; row < target.rows; ++row) {
    loop_over_row<Op, T>(a.row(row), b.row(row), c.row(row), target.data + row * target.row_bytes,
                         target.columns, ahead.row(row).data);
  }
}

template <ScalarOp Op, typename T>
constexpr ScalarLoop loop_if_defined() {
  constexpr Domain kExcluded = std::is_floating_point_v<T> ? Domain::integer : Domain::floating;
  if constexpr (info(Op).arity == 0 || info(Op).domain == kExcluded) {
    return nullptr;
  } else {
    return &loop<Op, T>;
  }
}

template <typename T>
constexpr ScalarLoops kLoops = {
#define UPSLOPE_LOOP(name, arity, domain) loop_if_defined<ScalarOp::name, T>(),
    UPSLOPE_SCALAR_OPS(UPSLOPE_LOOP)
#undef UPSLOPE_LOOP
};

}  // namespace

const ScalarLoops* find_scalar_loops(DType compute) {
  if (compute == DType::float32) return &kLoops<float>;
  if (compute == DType::float64) return &kLoops<double>;
  return compute == DType::int64 ? &kLoops<int64_t> : &kLoops<uint64_t>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_scalar_loops);

const ScalarLoops& scalar_loops(DType compute) {
  return *HWY_DYNAMIC_DISPATCH(find_scalar_loops)(compute);
}

}  // namespace upslope::cpu
#endif
