#include "kernels/cpu/gemm/attention_loops.h"

#include <algorithm>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/attention_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE T* row_of(const Tile& matrix, int64_t row) {
  return reinterpret_cast<T*>(matrix.data) + row * matrix.row_stride;
}

// Calls visit(start, scores) for each vector that has any of the first `seen` scores. The others in
// it are -infinity. Rows are padded to whole vectors.
template <typename T, typename Visit>
HWY_INLINE void for_each_seen(const T* row, int64_t seen, const Visit& visit) {
  for_each_vector<T>(seen, [&](int64_t i, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    const Vector<T> scores = load(row + i);
    visit(i, lanes == kLanes<T>
                 ? scores
                 : hn::IfThenElse(hn::FirstN(Tag<T>(), lanes), scores, splat(kLowest<T>)));
  });
}

template <typename T>
T max_score(const T* row, int64_t seen) {
  Vector<T> top = splat(kLowest<T>);
  Vector<T> other = top;  // two chains, to hide the latency of Max
  for_each_seen(row, seen, [&](int64_t, Vector<T> scores) HWY_ATTR {
    top = hn::Max(std::exchange(other, top), scores);
  });
  return hn::GetLane(hn::MaxOfLanes(Tag<T>(), hn::Max(top, other)));
}

// Replaces each score by exp(score - max), and returns their sum.
template <typename T>
T exponentiate(T* row, int64_t seen, T max) {
  Vector<T> total = splat<T>(0);
  for_each_seen(row, seen, [&](int64_t i, Vector<T> scores) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    const Vector<T> weight = exp_of_nonpositive(hn::Sub(scores, splat(max)));
    total = hn::Add(total, weight);
    store(weight, row + i);
  });
  return hn::GetLane(hn::SumOfLanes(Tag<T>(), total));
}

// All the maxima are found first, so that their latencies overlap.
template <typename T>
void softmax_numerators(const Tile& scores, int64_t rows, int64_t columns, const int64_t* seen,
                        bool zeroes_nan, double* scales, std::span<const UpcomingRows> upcoming) {
  for (int64_t r = 0; r < rows; ++r) scales[r] = max_score(row_of<T>(scores, r), seen[r]);
  for (int64_t r = 0; r < rows; ++r) {
    for (const auto& [data, stride, bytes] : upcoming) {
      for (int64_t byte = 0; byte < bytes; byte += 64)
        __builtin_prefetch(data + r * stride + byte, 0, 2);
    }
    T* const row = row_of<T>(scores, r);
    const T sum = exponentiate(row, seen[r], static_cast<T>(scales[r]));
    scales[r] = sum > 0 ? 1 / sum : zeroes_nan ? 0 : NAN;
    const int64_t written = sum > 0 ? (seen[r] + kLanes<T> - 1) / kLanes<T> * kLanes<T> : 0;
    for (int64_t i = written; i < columns; i += kLanes<T>) store(splat<T>(0), row + i);
  }
}

template <typename T>
void scale_rows(const Tile& matrix, int64_t rows, int64_t columns, const double* scales) {
  for (int64_t r = 0; r < rows; ++r) {
    T* const row = row_of<T>(matrix, r);
    const Vector<T> scale = splat(static_cast<T>(scales[r]));
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      store_first(hn::Mul(load_first(row + i, lanes), scale), row + i, lanes);
    });
  }
}

// A softmax p with the gradient g gives its scores p * (g - sum(p * g)).
template <typename T>
void softmax_gradients(const Tile& numerators, const Tile& gradients, int64_t rows, int64_t columns,
                       const double* scales) {
  for (int64_t r = 0; r < rows; ++r) {
    const T* const weights = row_of<T>(numerators, r);
    T* const row = row_of<T>(gradients, r);
    Vector<T> total = splat<T>(0);
    Vector<T> other = total;  // two chains, as in max_score
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      total = hn::MulAdd(load_first(weights + i, lanes), load_first(row + i, lanes),
                         std::exchange(other, total));
    });
    const Vector<T> mean =
        hn::Mul(hn::SumOfLanes(Tag<T>(), hn::Add(total, other)), splat(static_cast<T>(scales[r])));
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const Vector<T> excess = hn::Sub(load_first(row + i, lanes), mean);
      store_first(hn::Mul(load_first(weights + i, lanes), excess), row + i, lanes);
    });
  }
}

template <typename T>
constexpr AttentionLoops kLoops{softmax_numerators<T>, scale_rows<T>, softmax_gradients<T>};

}  // namespace

const AttentionLoops* find_attention_loops(DType dtype) {
  return dtype == DType::float32 ? &kLoops<float> : &kLoops<double>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_attention_loops);

const AttentionLoops& attention_loops(DType dtype) {
  return *HWY_DYNAMIC_DISPATCH(find_attention_loops)(dtype);
}

}  // namespace upslope::cpu
#endif
