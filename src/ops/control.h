// The primitives that the runtime itself carries out, between one plan and the next.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Gives each of its `names` the value of an element of its int64 input. It has no outputs.
extern const Op kReadSizesOp;

// Fails with the attribute `message` unless its input, one bool, equals the flag `expected`. It has
// no outputs. If it has the attribute `choice`, another variant of the model may serve the run.
extern const Op kCheckOp;

// Takes (most iterations, condition, carried..., invariants...) and gives (condition, carried...,
// stacked...). Its body takes the iteration's number in place of the first input, and gives one
// slice of each stacked output. Attributes: carried, their count; names, those that it defines.
extern const Op kLoopOp;

// Takes (condition, captured...) and gives the outputs of one branch: the node's `body` if the
// condition is true, else its `else_body`. Each branch takes all the captured inputs, in order.
// Attribute `names`: the named sizes that the node defines, one for each output size on which the
// branches disagree.
extern const Op kIfOp;

// Fails with the message, now or when the model runs, unless the condition holds.
void check(const Tensor& condition, const std::string& message);
// Carries out a check node.
void run_check(const Tensor& condition, const Attrs& attrs);

// The elements of an integer tensor, as sizes. They must not be negative.
Shape read_sizes(const Tensor& values);
// The same for integers of either sign.
Shape read_integers(const Tensor& values);

}  // namespace upslope
