// The loops around a scalar operation.
#if defined(UPSLOPE_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_MAP_INL_H
#undef UPSLOPE_MAP_INL_H
#else
#define UPSLOPE_MAP_INL_H
#endif

#include "kernels/cpu/elementwise/scalar_loops.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// The part of a vector at the end of a row. It is filled up with ones, at which every operation is
// defined. Without AVX-512's masks that takes a loop, which would add much to each caller.
#undef UPSLOPE_INLINE_IF_MASKED
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define UPSLOPE_INLINE_IF_MASKED HWY_INLINE
#else
#define UPSLOPE_INLINE_IF_MASKED HWY_NOINLINE
#endif

template <typename T>
UPSLOPE_INLINE_IF_MASKED Vector<T> load_last(const T* from, int64_t count) {
  return load_first<T>(from, count, 1);
}

template <typename T>
UPSLOPE_INLINE_IF_MASKED void store_last(Vector<T> value, T* to, int64_t count) {
  store_first(value, to, count);
}

// Sets each vector of the target to function(a vector of each operand). A function that is not
// light is compiled just once, for whole vectors and partial ones.
template <typename T, int Arity, bool IsLight, typename Function>
HWY_INLINE void map_vectors(const LoopOperand* operands, const LoopTarget& given,
                            const std::byte* upcoming, const Function& function) {
  constexpr int64_t kLine = 64 / sizeof(T);
  const LoopTarget target = given;  // which no store can then change
  // A broadcast operand is read from a cache line of copies, with a step of 0.
  alignas(64) T copies[Arity][kLine];
  for (int64_t row = 0; row < target.rows; ++row) {
    const T* from[Arity];
    int64_t steps[Arity];
    UPSLOPE_UNROLL
    for (int k = 0; k < Arity; ++k) {
      from[k] = reinterpret_cast<const T*>(operands[k].data + row * operands[k].row_bytes);
      steps[k] = 1;
      if (!operands[k].is_broadcast) continue;
      const Vector<T> value = splat(*from[k]);
      for (int64_t i = 0; i < kLine; i += kLanes<T>) store(value, copies[k] + i);
      from[k] = copies[k];
      steps[k] = 0;
    }
    auto* to = reinterpret_cast<T*>(target.data + row * target.row_bytes);
    // The CPU does not foresee rows that lie apart, such as those of a block of a product.
    const int64_t row_bytes = target.columns * sizeof(T);
    const std::byte* ahead =
        upcoming != nullptr ? upcoming + row * row_bytes : reinterpret_cast<std::byte*>(to);
    if (target.rows > 1 && steps[0] != 0 && operands[0].row_bytes > row_bytes)
      ahead = operands[0].data + (row + 2) * operands[0].row_bytes;
    const auto advance = [&](int64_t count) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      __builtin_prefetch(ahead);
      ahead += count * sizeof(T);
      to += count;
      UPSLOPE_UNROLL
      for (int k = 0; k < Arity; ++k) from[k] += count * steps[k];
    };

    int64_t left = target.columns;
    Vector<T> values[Arity];
    if constexpr (IsLight && kLanes<T> > 1) {
      for (; left >= kLine; left -= kLine, advance(kLine)) {
        UPSLOPE_UNROLL
        for (int64_t i = 0; i < kLine; i += kLanes<T>) {
          UPSLOPE_UNROLL
          for (int k = 0; k < Arity; ++k) values[k] = load(from[k] + i);
          store(function(values), to + i);
        }
      }
    }
    for (; left > 0; left -= kLanes<T>, advance(kLanes<T>)) {
      const bool is_whole = left >= kLanes<T>;
      UPSLOPE_UNROLL
      for (int k = 0; k < Arity; ++k)
        values[k] = HWY_LIKELY(is_whole) ? load(from[k]) : load_last(from[k], left);
      const Vector<T> result = function(values);
      if (HWY_LIKELY(is_whole)) {
        store(result, to);
      } else {
        store_last<T>(result, to, left);
      }
    }
  }
}

template <typename T, T (*Function)(T, T)>
HWY_INLINE void map_elements(LoopOperand a, LoopOperand b, LoopTarget target) {
  for (int64_t row = 0; row < target.rows; ++row) {
    const auto* first = reinterpret_cast<const T*>(a.data + row * a.row_bytes);
    const auto* second = reinterpret_cast<const T*>(b.data + row * b.row_bytes);
    auto* to = reinterpret_cast<T*>(target.data + row * target.row_bytes);
    for (int64_t i = 0; i < target.columns; ++i)
      to[i] = Function(first[a.is_broadcast ? 0 : i], second[b.is_broadcast ? 0 : i]);
  }
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
