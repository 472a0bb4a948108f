// The loops of sparse.h. A K block is cut into chunks of at most `chunk` k, each within one tap.
// Its copy has a 64-bit mask of the non-zeros for each chunk and row, and then their values in the
// same order.
#pragma once

#include "kernels/cpu/gemm/strip_kernel.h"

namespace upslope::cpu {

inline constexpr int kSparseVectors = 8;

struct SparseLoops {
  int64_t lanes;
  int64_t (*count_nonzeros)(const float* values, int64_t count);
  void (*list_rows)(const RowBlock& rows, const std::byte* const* table, int64_t chunk);
  // The buffer holds a strip's partial sums.
  void (*multiply)(const RowBlock& rows, const Strip& strip, int64_t chunk);
};

// Null unless the target is AVX2 or AVX-512. Narrower vectors take too long to list the non-zeros.
const SparseLoops* sparse_loops();

}  // namespace upslope::cpu
