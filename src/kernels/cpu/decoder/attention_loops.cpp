#include "kernels/cpu/decoder/attention_loops.h"

#include <algorithm>

#include "core/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decoder/attention_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kMaxKeys = FewQueries::kMaxKeys;
// The cache streams from memory. Prefetching this far ahead hides the wait for it.
constexpr int64_t kBytesAhead = 4096;
// Values are read in several passes over this many of them, which each prefetch for the next lot.
constexpr int64_t kValuesAtOnce = 32;

// Calls visit<Rows>() for a number of rows that is known only now.
template <typename Visit>
HWY_INLINE void with_rows(int64_t rows, const Visit& visit) {
  static_assert(FewQueries::kMaxRows == 4);
  if (rows == 1) return visit.template operator()<1>();
  if (rows == 2) return visit.template operator()<2>();
  rows == 3 ? visit.template operator()<3>() : visit.template operator()<4>();
}

HWY_INLINE Floats load_cache(const float* from, int64_t lanes) { return load_first(from, lanes); }

HWY_INLINE Floats load_cache(const Float16* from, int64_t lanes) {
  // Highway's conversion is exact only on these targets, which have an instruction for it.
  constexpr bool kIsExact = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX2 : UPSLOPE_NEON;
  if (kIsExact && lanes == kWidth) {
    return hn::PromoteTo(Tag<float>(), hn::LoadU(hn::Rebind<hwy::float16_t, Tag<float>>(),
                                                 reinterpret_cast<const hwy::float16_t*>(from)));
  }
  float wide[kWidth];
  for (int64_t i = 0; i < kWidth; ++i) wide[i] = i < lanes ? from[i].to_float() : 0;
  return load<float>(wide);
}

// Prefetches `Count` elements, `ahead` bytes further on.
template <int64_t Count, typename T>
HWY_INLINE void prefetch_ahead(const T* from, int64_t ahead) {
  UPSLOPE_UNROLL for (size_t byte = 0; byte < Count * sizeof(T); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(from) + ahead + byte);
  }
}

template <int Rows, int Keys, typename T>
HWY_INLINE void score_tile(const float* queries, const T* keys, int64_t width, float* scores) {
  Accumulators<float, Rows, Keys> sums(0);
  for_each_vector<float>(width, [&](int64_t i, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    prefetch_ahead<Keys * kWidth>(keys + i * Keys, kBytesAhead);
    sums.for_each([&](Floats& sum, int row, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      sum = hn::MulAdd(load_first(queries + row * width + i, lanes),
                       load_cache(keys + column / kWidth * width + i, lanes), sum);
    });
  });
  sums.for_each([&](Floats& sum, int row, int64_t column) HWY_ATTR {
    scores[row * kMaxKeys + column / kWidth] = hn::GetLane(hn::SumOfLanes(Tag<float>(), sum));
  });
}

template <typename T>
void score_rows(const FewQueries& block, const float* queries, const void* cache, int64_t width) {
  const T* const keys = static_cast<const T*>(cache);
  with_rows(block.rows, [&]<int Rows>() HWY_ATTR {
    int64_t key = 0;
    for (; key + 2 <= block.keys; key += 2)
      score_tile<Rows, 2>(queries, keys + key * width, width, block.scores + key);
    if (key < block.keys)
      score_tile<Rows, 1>(queries, keys + key * width, width, block.scores + key);
  });
}

// What to subtract from the scores. If all are -infinity, that must not make them NaN.
HWY_INLINE Floats shift_for(Floats max) {
  return hn::IfThenZeroElse(hn::Eq(max, splat(kLowest<float>)), max);
}

void exponentiate_rows(const FewQueries& block, const SoftmaxSums& state) {
  const int64_t padded = (block.keys + kWidth - 1) / kWidth * kWidth;
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const scores = block.scores + row * kMaxKeys;
    std::fill(scores + block.keys, scores + padded, kLowest<float>);
    Floats max = splat(kLowest<float>);
    for (int64_t i = 0; i < padded; i += kWidth) max = hn::Max(max, load(scores + i));
    max = hn::MaxOfLanes(Tag<float>(), max);
    const Floats shift = shift_for(max);
    Floats sum = splat(0.0F);
    for (int64_t i = 0; i < padded; i += kWidth) {
      const Floats weight = exp_of_nonpositive(hn::Sub(load(scores + i), shift));
      sum = hn::Add(sum, weight);
      store(weight, scores + i);
    }
    state.maxima[row] = hn::GetLane(max);
    state.sums[row] = hn::GetLane(hn::SumOfLanes(Tag<float>(), sum));
  }
}

// Adds to `Vectors` vectors of each row of results. A single one may have fewer lanes.
template <int Rows, int Vectors, typename T>
HWY_INLINE void weigh_tile(const float* weights, const T* values, int64_t keys, int64_t width,
                           float* results, int64_t lanes = kWidth) {
  Accumulators<float, Rows, Vectors> sums(0);
  sums.for_each([&](Floats& sum, int row, int64_t column)
                    HWY_ATTR { sum = load_first(results + row * width + column, lanes); });
  for (int64_t key = 0; key < keys; ++key, values += width) {
    prefetch_ahead<Vectors * kWidth>(values, kValuesAtOnce * width * sizeof(T));
    UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      const Floats value = load_cache(values + vector * kWidth, lanes);
      UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
        Floats& sum = sums.values[row][vector];
        sum = hn::MulAdd(splat(weights[row * kMaxKeys + key]), value, sum);
      }
    }
  }
  sums.for_each([&](Floats& sum, int row, int64_t column)
                    HWY_ATTR { store_first(sum, results + row * width + column, lanes); });
}

template <typename T>
void weigh_values(const FewQueries& block, const void* values, int64_t width, float* results) {
  std::fill_n(results, block.rows * width, 0.0F);
  with_rows(block.rows, [&]<int Rows>() HWY_ATTR {
    constexpr int kVectors = Rows < 4 ? 4 : kTileVectors;
    for (int64_t key = 0; key < block.keys; key += kValuesAtOnce) {
      const int64_t keys = std::min(kValuesAtOnce, block.keys - key);
      const T* const first = static_cast<const T*>(values) + key * width;
      int64_t i = 0;
      for (; i + kVectors * kWidth <= width; i += kVectors * kWidth)
        weigh_tile<Rows, kVectors>(block.scores + key, first + i, keys, width, results + i);
      for (; i < width; i += kWidth) {
        weigh_tile<Rows, 1>(block.scores + key, first + i, keys, width, results + i,
                            std::min(kWidth, width - i));
      }
    }
  });
}

void exponentiate_columns(float* scores, int64_t keys, int64_t columns, const SoftmaxSums& state,
                          float* results, int64_t width) {
  for (int64_t column = 0; column < columns; column += kWidth) {
    float* const top = scores + column;
    const Floats old_max = load(state.maxima + column);
    Floats max = old_max;
    Floats other = max;  // two chains, to hide the latency of Max
    for (int64_t key = 0; key < keys; ++key)
      max = hn::Max(std::exchange(other, max), load(top + key * columns));
    max = hn::Max(max, other);
    const Floats shift = shift_for(max);
    Floats sum = splat(0.0F);
    for (int64_t key = 0; key < keys; ++key) {
      const Floats weight = exp_of_nonpositive(hn::Sub(load(top + key * columns), shift));
      sum = hn::Add(sum, weight);
      store(weight, top + key * columns);
    }
    const Floats decay = exp_of_nonpositive(hn::Sub(old_max, shift));
    store(max, state.maxima + column);
    store(hn::MulAdd(load(state.sums + column), decay, sum), state.sums + column);
    if (hn::AllTrue(Tag<float>(), hn::Eq(max, old_max))) continue;
    for (float* row = results + column; row < results + width * columns; row += columns)
      store(hn::Mul(load(row), decay), row);
  }
}

template <typename T>
constexpr CachedAttentionLoops kLoops{score_rows<T>, exponentiate_rows, weigh_values<T>,
                                      exponentiate_columns};

}  // namespace

const CachedAttentionLoops* find_cached_attention_loops(DType dtype) {
  return dtype == DType::float32 ? &kLoops<float> : &kLoops<Float16>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_cached_attention_loops);

const CachedAttentionLoops& cached_attention_loops(DType dtype) {
  return *HWY_DYNAMIC_DISPATCH(find_cached_attention_loops)(dtype);
}

}  // namespace upslope::cpu
#endif
