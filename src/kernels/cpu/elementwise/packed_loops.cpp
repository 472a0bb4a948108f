// Loops that take bools and 16-bit floats as they are stored. For a single light operation, the
// passes that convert to a compute type and back would take longer than the operation.
#include "kernels/cpu/elementwise/scalar_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise/packed_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/elementwise/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR
namespace {

using enum ScalarOp;

// Any byte but 0 is true.
template <ScalarOp Op>
void logical_loop(const LoopOperand* operands, const LoopTarget& target,
                  const std::byte* upcoming) {
  map_vectors<uint8_t, 2, true>(operands, target, upcoming, [](const Vector<uint8_t>* v) HWY_ATTR {
    const Vector<uint8_t> one = splat<uint8_t>(1);
    const Vector<uint8_t> a = hn::Min(v[0], one);
    const Vector<uint8_t> b = hn::Min(v[1], one);
    if (Op == bitwise_and) return hn::And(a, b);
    if (Op == bitwise_or) return hn::Or(a, b);
    return Op == eq ? hn::Xor3(a, b, one) : hn::Xor(a, b);
  });
}

using Pairs = Vector<uint32_t>;

// Takes the bits of two float32 vectors. The high half of each lane of the result is a bfloat16,
// rounded as BFloat16::from does.
template <ScalarOp Op>
HWY_INLINE Pairs apply_and_round(Pairs first, Pairs second) {
  const Vector<float> a = hn::BitCast(Tag<float>(), first);
  const Vector<float> b = hn::BitCast(Tag<float>(), second);
  const Vector<float> result =
      Op == add ? hn::Add(a, b)
                : (Op == sub ? hn::Sub(a, b) : (Op == mul ? hn::Mul(a, b) : hn::Div(a, b)));
  const Pairs bits = hn::BitCast(Tag<uint32_t>(), result);
  const Pairs last_kept = hn::And(hn::ShiftRight<16>(bits), splat(1U));
  return hn::IfThenElse(hn::RebindMask(Tag<uint32_t>(), hn::IsNaN(result)), splat(0x7FC00000U),
                        hn::Add(hn::Add(bits, splat(0x7FFFU)), last_kept));
}

// The even elements and the odd ones each become a vector of float32, which takes no shuffle.
template <ScalarOp Op>
void bfloat16_loop(const LoopOperand* operands, const LoopTarget& target,
                   const std::byte* upcoming) {
  map_vectors<uint16_t, 2, true>(
      operands, target, upcoming, [](const Vector<uint16_t>* v) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        const Pairs a = hn::BitCast(Tag<uint32_t>(), v[0]);
        const Pairs b = hn::BitCast(Tag<uint32_t>(), v[1]);
        const Pairs high = splat(0xFFFF0000U);
        const Pairs even = apply_and_round<Op>(hn::ShiftLeft<16>(a), hn::ShiftLeft<16>(b));
        const Pairs odd = apply_and_round<Op>(hn::And(a, high), hn::And(b, high));
        return hn::BitCast(Tag<uint16_t>(), hn::OrAnd(hn::ShiftRight<16>(even), odd, high));
      });
}

template <ScalarOp Op>
void sign_bit_loop(const LoopOperand* operands, const LoopTarget& target,
                   const std::byte* upcoming) {
  map_vectors<uint16_t, 1, true>(
      operands, target, upcoming, [](const Vector<uint16_t>* v) HWY_ATTR {
        const Vector<uint16_t> sign_bit = splat<uint16_t>(0x8000);
        return Op == neg ? hn::Xor(sign_bit, v[0]) : hn::AndNot(sign_bit, v[0]);
      });
}

constexpr ScalarLoops table_of(std::initializer_list<std::pair<ScalarOp, ScalarLoop>> entries) {
  ScalarLoops loops{.long_row_bytes = kLongRowBytes};
  for (const auto& [op, loop] : entries) loops.plain[static_cast<size_t>(op)] = loop;
  return loops;
}

}  // namespace

const ScalarLoops* find_packed_loops(DType compute) {
  static constexpr ScalarLoops kLogical = table_of({{bitwise_and, &logical_loop<bitwise_and>},
                                                    {bitwise_or, &logical_loop<bitwise_or>},
                                                    {bitwise_xor, &logical_loop<bitwise_xor>},
                                                    {eq, &logical_loop<eq>}});
  static constexpr ScalarLoops kBFloat16 =
      table_of({{neg, &sign_bit_loop<neg>},
                {abs, &sign_bit_loop<abs>},
                {add, &bfloat16_loop<add>},
                {sub, &bfloat16_loop<sub>},
                {mul, &bfloat16_loop<mul>},
                {ScalarOp::div, &bfloat16_loop<ScalarOp::div>}});
  static constexpr ScalarLoops kFloat16 =
      table_of({{neg, &sign_bit_loop<neg>}, {abs, &sign_bit_loop<abs>}});
  if (compute == DType::boolean) return &kLogical;
  return compute == DType::float16 ? &kFloat16 : &kBFloat16;
}
#else
const ScalarLoops* find_packed_loops(DType) { return nullptr; }
#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_packed_loops);

const ScalarLoops* packed_loops(DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_packed_loops)(compute);
}

}  // namespace upslope::cpu
#endif
