// The vector loops of attention, apart from its GEMMs.
#pragma once

#include <span>

#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/cpu/movement/tile_copy.h"

namespace upslope::cpu {

// Each takes tiles of `rows` x `columns` whose column stride is 1, and has a scale for each row.
struct AttentionLoops {
  // Row r's softmax is over its first seen[r] scores, and is zero after them. It is left undivided:
  // scales[r] is set to the factor that is still to be applied. Memory would be idle here, so each
  // row prefetches a row of each `upcoming` matrix.
  // The rows of `scores` must be padded to whole vectors, and the padding is overwritten.
  void (*softmax_numerators)(const Tile& scores, int64_t rows, int64_t columns, const int64_t* seen,
                             bool zeroes_nan, double* scales,
                             std::span<const UpcomingRows> upcoming);
  void (*scale_rows)(const Tile& matrix, int64_t rows, int64_t columns, const double* scales);
  // `gradients` holds those of the softmax's results, times the scales. They are replaced by those
  // of the scores.
  void (*softmax_gradients)(const Tile& numerators, const Tile& gradients, int64_t rows,
                            int64_t columns, const double* scales);
};

// For float32 or float64.
const AttentionLoops& attention_loops(DType dtype);

}  // namespace upslope::cpu
