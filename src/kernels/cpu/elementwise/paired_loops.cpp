#include "kernels/cpu/elementwise/paired_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise/paired_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/elementwise/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
#if HWY_NATIVE_FMA
namespace {

using enum ScalarOp;

// The compiler would contract a plain product and a sum into one multiply-add, which rounds once.
// Adding -0 changes no product, and prevents that as long as the compiler cannot see the number.
volatile float opaque_minus_zero = -0.0F;

template <ScalarOp Op, typename V>
HWY_INLINE V arithmetic(V a, V b, V minus_zero) {
  if constexpr (Op == add) return hn::Add(a, b);
  if constexpr (Op == sub) return hn::Sub(a, b);
  return hn::MulAdd(a, b, minus_zero);
}

template <typename T, ScalarOp Outer, ScalarOp Inner, int Place>
void loop(const LoopOperand* operands, const LoopTarget& target, const std::byte* upcoming) {
  const Vector<T> minus_zero = splat<T>(opaque_minus_zero);
  map_vectors<T, Outer == where ? 5 : 3, true>(
      operands, target, upcoming, [&](const Vector<T>* v) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        const Vector<T> inner = arithmetic<Inner>(v[0], v[1], minus_zero);
        if constexpr (Outer == where) {
          return hn::IfThenElse(hn::Lt(v[2], v[3]), v[4], inner);
        } else {
          return Place == 0 ? arithmetic<Outer>(inner, v[2], minus_zero)
                            : arithmetic<Outer>(v[2], inner, minus_zero);
        }
      });
}

template <typename T>
void huber(const LoopOperand* operands, const LoopTarget& target, const std::byte* upcoming) {
  map_vectors<T, 3, true>(operands, target, upcoming,
                          [](const Vector<T>* v) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
                            const Vector<T> error = hn::Sub(v[0], v[1]);
                            const Vector<T> inner = at_most(at_least(error, hn::Neg(v[2])), v[2]);
                            return hn::Mul(inner, hn::NegMulAdd(inner, splat<T>(0.5), error));
                          });
}

template <typename T, ScalarOp Inner>
ScalarLoop loop_around(ScalarOp outer, int place) {
  if (outer == add) return &loop<T, add, Inner, 0>;
  if (outer == mul) return &loop<T, mul, Inner, 0>;
  if (outer == sub) return place == 0 ? &loop<T, sub, Inner, 0> : &loop<T, sub, Inner, 1>;
  return outer == where && Inner == mul && place == 3 ? &loop<T, where, mul, 3> : nullptr;
}

template <typename T>
ScalarLoop loop_of(ScalarOp outer, ScalarOp inner, int place) {
  if (inner == add) return loop_around<T, add>(outer, place);
  if (inner == sub) return loop_around<T, sub>(outer, place);
  return inner == mul ? loop_around<T, mul>(outer, place) : nullptr;
}

}  // namespace

ScalarLoop find_paired_loop(DType compute, ScalarOp outer, ScalarOp inner, int place) {
  if (compute == DType::float32) return loop_of<float>(outer, inner, place);
  return compute == DType::float64 ? loop_of<double>(outer, inner, place) : nullptr;
}

ScalarLoop find_huber_loop(DType compute) {
  return compute == DType::float32 ? &huber<float>
                                   : (compute == DType::float64 ? &huber<double> : nullptr);
}
#else
ScalarLoop find_huber_loop(DType) { return nullptr; }
ScalarLoop find_paired_loop(DType, ScalarOp, ScalarOp, int) { return nullptr; }
#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_paired_loop);
HWY_EXPORT(find_huber_loop);

ScalarLoop paired_loop(DType compute, ScalarOp outer, ScalarOp inner, int place) {
  return HWY_DYNAMIC_DISPATCH(find_paired_loop)(compute, outer, inner, place);
}

const ProgramPtr& huber_program() {
  static const auto program =
      make_program<3>("huber_loss", [](const Expr& x, const Expr& target, const Expr& delta) {
        const Expr error = x - target;
        const Expr inner = scalar::clamp(error, -delta, delta);
        return inner * (error - inner * 0.5);
      });
  return program;
}

ScalarLoop huber_loop(DType compute) { return HWY_DYNAMIC_DISPATCH(find_huber_loop)(compute); }

}  // namespace upslope::cpu
#endif
