// The reduction primitive. It may compute each element that it reads with one Program (the load),
// and pass each result through another (the finish), so that neither needs a temporary.
#pragma once

#include "kernels/problems.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Attributes: kind, axes, keepdim, compute, dtype; and optionally the programs load and finish.
extern const Op kReduceOp;

struct ReduceOptions {
  Reduction kind = Reduction::sum;
  Ints axes;  // unlike in sum() and the like, an empty list reduces nothing
  bool keepdim = false;
  DType compute = DType::float32;
  DType dtype = DType::float32;
  ProgramPtr load;    // makes each element from the inputs; null for the one input as it is
  ProgramPtr finish;  // applied to each result; may be null
};

Tensors reduce(TensorSpan inputs, const ReduceOptions& options);
ReduceOptions reduce_options(const Attrs& attrs);

// Reduces one tensor, with no load. The result has type `dtype`.
Tensor reduce(Reduction kind, const Tensor& x, const Ints& axes, bool keepdim, DType dtype);

// Wraps and sorts a user's list of axes. An empty list means all of them; a 0-d tensor has none.
Ints reduction_axes(std::string_view op, const Ints& axes, int64_t rank);

std::string_view to_string(Reduction kind);

}  // namespace upslope
