// Traces loops and branches into the graph that is being built.
//
// A body is traced into a graph of its own. The tensors of enclosing graphs that it uses are
// captured: they become further inputs of the body, and of the loop or if node.
#pragma once

#include "core/function_ref.h"
#include "ops/dispatch/op.h"

namespace upslope {

struct LoopState {
  // The loop ends once this is false.
  Tensor condition = true;
  // Passed from each iteration to the next. Their sizes may change, but not their types or ranks.
  Tensors carried;
  // From the body: one iteration's slices. From the loop: all slices, along a new first axis.
  Tensors stacked;
};

// The body may be traced more than once. `iteration` is a 0-d int64 tensor that counts from 0.
using LoopBody = FunctionRef<LoopState(const Tensor& iteration, const LoopState& state)>;

LoopState trace_loop(const Tensor& max_iterations, const LoopState& start, LoopBody body);
// For a loop that never ends early, so that the length of its stacked outputs is known.
LoopState trace_counted_loop(Dim iterations, const Tensors& carried, LoopBody body);

// Only the chosen branch runs. The branches' outputs must agree in type and rank, but not in size.
Tensors trace_if(const Tensor& condition, FunctionRef<Tensors()> then_branch,
                 FunctionRef<Tensors()> else_branch);

}  // namespace upslope
