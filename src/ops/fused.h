// The composite that a traced graph's elementwise nodes and reductions are fused into. It may have
// several results, and its body is those nodes. It is not registered, so no file can hold it.
#pragma once

#include "kernels/fused_problem.h"
#include "ops/dispatch/call.h"

namespace upslope {

extern const Op kFusedOp;

// One value; or several of one shape, which are written side by side as if they were concatenated
// or stacked.
struct FusedOutput {
  Ints values;
  int64_t axis = 0;
  bool is_stacked = false;
};

// See FusedProblem.
struct Fusion {
  Ints row_axes;
  DType compute = DType::float32;
  std::vector<FusedStep> steps;
  std::vector<FusedOutput> outputs;
};

Tensors fused(TensorSpan inputs, const Fusion& fusion);

}  // namespace upslope
