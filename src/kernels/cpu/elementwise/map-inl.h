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

// For ScalarLoops::long_row_bytes.
inline constexpr int64_t kLongRowBytes = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 96 : 512;

// Into the second-level cache. The first can wait for only a few lines at once, and from main
// memory that made programs take twice as long.
HWY_INLINE void prefetch(const void* line) { __builtin_prefetch(line, 0, 2); }

// Sets each vector of the target to function(a vector of each operand). A function that is not
// light is compiled just once, for whole vectors and partial ones.
template <typename T, int Arity, bool IsLight, typename Function>
HWY_INLINE void map_vectors(const LoopOperand* operands, const LoopTarget& given,
                            const std::byte* upcoming, const Function& function) {
  // A light loop is bound by its loads, so a broadcast operand stays in registers. The test for one
  // is made once for this many vectors.
  constexpr int kBlock =
      !IsLight || kLanes<T> == 1 ? 1 : (std::is_same_v<T, float> && Arity < 4 ? 4 : 2);
  const LoopTarget target = given;  // which no store can then change
  const int64_t row_bytes = target.columns * sizeof(T);
  for (int64_t row = 0; row < target.rows; ++row) {
    const T* from[Arity];
    Vector<T> values[kBlock][Arity];
    UPSLOPE_UNROLL
    for (int k = 0; k < Arity; ++k) {
      from[k] = reinterpret_cast<const T*>(operands[k].data + row * operands[k].row_bytes);
      UPSLOPE_UNROLL
      for (auto& vectors : values) vectors[k] = splat(*from[k]);
    }
    auto* to = reinterpret_cast<T*>(target.data + row * target.row_bytes);
    const auto* ahead =
        upcoming != nullptr ? reinterpret_cast<const T*>(upcoming + row * row_bytes) : nullptr;
    // The CPU does not foresee rows that lie apart, such as those of a block of a product.
    if (target.rows > 1 && operands[0].row_bytes > row_bytes)
      ahead = reinterpret_cast<const T*>(operands[0].data + (row + 2) * operands[0].row_bytes);

    int64_t i = 0;
    for (; kBlock > 1 && i + kBlock * kLanes<T> <= target.columns; i += kBlock * kLanes<T>) {
      UPSLOPE_UNROLL
      for (int k = 0; k < Arity; ++k) {
        if (operands[k].is_broadcast) continue;
        UPSLOPE_UNROLL
        for (int j = 0; j < kBlock; ++j) values[j][k] = load(from[k] + i + j * kLanes<T>);
      }
      if (ahead != nullptr) {
        UPSLOPE_UNROLL
        for (size_t j = 0; j < kBlock * kLanes<T>; j += 64 / sizeof(T)) prefetch(ahead + i + j);
      }
      UPSLOPE_UNROLL
      for (int j = 0; j < kBlock; ++j) store(function(values[j]), to + i + j * kLanes<T>);
    }
#pragma GCC unroll 1
    for (; i < target.columns; i += kLanes<T>) {
      const int64_t left = target.columns - i;
      const bool is_whole = left >= kLanes<T>;
      UPSLOPE_UNROLL
      for (int k = 0; k < Arity; ++k) {
        if (operands[k].is_broadcast) continue;
        values[0][k] = HWY_LIKELY(is_whole) ? load(from[k] + i) : load_last(from[k] + i, left);
      }
      if (ahead != nullptr) prefetch(ahead + i);
      const Vector<T> result = function(values[0]);
      if (HWY_LIKELY(is_whole)) {
        store(result, to + i);
      } else {
        store_last<T>(result, to + i, left);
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
