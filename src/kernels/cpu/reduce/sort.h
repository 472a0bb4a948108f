// Sorting is stable, and NaN counts as the largest value.
#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// The positions of each row's first elements in sorted order. The operands are contiguous, and the
// input has a compute type.
KernelPtr prepare_argsort(const Operands& operands, bool descending);

// For rows of `length` values, of which the first `count` in sorted order are wanted.
struct SortProblem {
  DType dtype;
  int64_t length;
  int64_t count;
  bool descending;

  // How many int64 of scratch a call needs.
  int64_t scratch_size() const;
};

// Sorts `rows` consecutive rows on the calling thread. Each gives `count` positions.
void sort_rows(const SortProblem& problem, const void* values, int64_t rows, int64_t* positions,
               int64_t* scratch);

}  // namespace upslope::cpu
