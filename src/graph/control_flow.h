// Loops and branches, traced into the graph that is being built.
#pragma once

#include "core/function_ref.h"
#include "ops/dispatch/op.h"

namespace upslope {

struct LoopState {
  Tensor goes_on = true;
  Tensors carried;  // their sizes may change from one iteration to the next, but not their ranks
  Tensors stacked;  // a slice from each iteration; in the end, all of them along a new first axis
};

// The body may be traced more than once. `iteration` is a 0-d int64 tensor.
using LoopBody = FunctionRef<LoopState(const Tensor& iteration, const LoopState& state)>;

LoopState trace_loop(const Tensor& max_iterations, const LoopState& start, LoopBody body);
// For a loop that never ends early, so that the stacked outputs' sizes are known.
LoopState trace_counted_loop(Dim iterations, const Tensors& carried, LoopBody body);

// Only the chosen branch runs.
Tensors trace_if(const Tensor& condition, FunctionRef<Tensors()> if_true,
                 FunctionRef<Tensors()> if_false);

}  // namespace upslope
