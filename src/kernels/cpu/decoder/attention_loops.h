// The vector loops of attention over a cache. cached_attention.cpp explains the two methods.
#pragma once

#include <cstdint>

#include "upslope/dtype.h"

namespace upslope::cpu {

// A few queries against some keys or values, all in dense rows.
struct FewQueries {
  static constexpr int64_t kMaxRows = 4;
  static constexpr int64_t kMaxKeys = 128;

  int64_t rows;
  int64_t keys;
  float* scores;  // [rows, kMaxKeys]
};

// The state of an online softmax: the largest score so far, and the sum of exp(score - max).
struct SoftmaxSums {
  float* maxima;
  float* sums;
};

struct CachedAttentionLoops {
  // scores = queries x keys, where both have rows of `width`.
  void (*score_rows)(const FewQueries& block, const float* queries, const void* keys,
                     int64_t width);
  // Replaces each score by exp(score - its row's max), and sets the state of each row.
  void (*exponentiate_rows)(const FewQueries& block, const SoftmaxSums& state);
  // results = scores x values, where both have rows of `width`.
  void (*weigh_values)(const FewQueries& block, const void* values, int64_t width, float* results);

  // One step of an online softmax down each column of `scores`, which it replaces by their
  // numerators. It updates the state, and rescales the `width` rows of `results` to the new maxima.
  // Both matrices have dense rows of `columns`, which is a multiple of kPanelWidth.
  void (*exponentiate_columns)(float* scores, int64_t keys, int64_t columns,
                               const SoftmaxSums& state, float* results, int64_t width);
};

// For keys and values of float32 or float16.
const CachedAttentionLoops& cached_attention_loops(DType dtype);

}  // namespace upslope::cpu
