// Forward mode, made from the gradient formulas. A backward pass maps the outputs' gradients u to
// the inputs' gradients J^T u. That map is linear, so its own backward pass maps v to J v, whatever
// u is. A Jacobian-vector product therefore takes two passes:
//
//   1. linearize() records a backward pass that starts from placeholders for u.
//   2. grad() of its results by the placeholders, given the inputs' tangents, gives the outputs'.
//
// In the first pass a Function runs no code. It records a node whose backward is its jvp.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope::autograd {

// An alias of the tensor to differentiate by, whether or not the tensor requires a gradient. It is
// no leaf, so a pass that wants it looks at no older node. Gradients go on through it.
Tensor make_variable(const Tensor& tensor);

// Whether the history of one of the tensors reaches a leaf, or a node older than the variable's.
// If not, nothing outside a derivative by that variable can need the history.
bool reaches_before(TensorSpan tensors, const Tensor& variable);

// The first pass. It runs no hooks, and gives an undefined tensor for an unused input.
Tensors linearize(TensorSpan outputs, TensorSpan inputs, const Tensors& placeholders);

}  // namespace upslope::autograd
