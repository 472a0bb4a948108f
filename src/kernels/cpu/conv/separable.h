// A separable filter: one pass along each of some axes. Resizing, pooling, and the gradients of
// those that are linear are all such filters.
#pragma once

#include "kernels/cpu/conv/runs.h"

namespace upslope::cpu {

struct SeparableProblem {
  Pooling kind = Pooling::sum;  // a sum is weighted if its filter has weights
  AxisFilters filters;          // at least one, each on another axis
  size_t input = 0;             // which of the kernel's inputs is filtered
  double empty = 0;             // the result of an empty run
};

// The order in memory of an output that needs no copy: that of the input.
Ints separable_order(const Layout& input);

// float32 if that holds every value of the type, and else float64.
inline DType exact_float_type(DType dtype) {
  return item_size(dtype) <= 2 || dtype == DType::float32 ? DType::float32 : DType::float64;
}

// Computes in the input's exact_float_type, which any weights must have.
KernelPtr prepare_separable(SeparableProblem problem, const Operands& operands);

}  // namespace upslope::cpu
