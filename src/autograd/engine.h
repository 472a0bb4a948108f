// Reverse-mode automatic differentiation. This comment is the overview of src/autograd.
//
// Recording. While grad mode is on, call() hands an operator to this layer if one of its inputs
// requires a gradient. The operator runs at once, and a Node records the call. A composite that has
// no gradient formula runs its body, whose operators are recorded one by one.
//
// Nodes and edges. An Edge names one output of one Node. A tensor's history is the Edge that
// produced it (PyTorch's grad_fn and output_nr), and a Node holds the histories of its inputs:
//
//   y = exp(x * w)        y --> ExpFunction --> MulFunction --+--> AccumulateGrad (of x)
//                                                             +--> AccumulateGrad (of w)
//
// The arrows are owning pointers, so a graph lives as long as a tensor that it produced. A leaf is
// a tensor that requires a gradient and was not computed from others. It has a node too, so every
// path ends in a node.
//
// Order of execution. Nodes are numbered as they are recorded, so a node's sequence number exceeds
// those of all that it depends on. A backward pass collects the nodes that its outputs reach, and
// runs them from the highest number down. That is a topological order, so there are no dependency
// counts and no ready queue. The pass runs on the calling thread. With create_graph it runs in grad
// mode, and since gradient formulas call ordinary operators, it is itself recorded.
//
// Accumulation. The pass keeps one sum for each output of each node. It adds a node's results to
// the sums of that node's inputs, after reducing each over broadcast axes and converting it to the
// input's type and device. A finished sum is added to grad() if it belongs to a leaf, or to a
// tensor on which retain_grad() was called.
//
// Hooks. They are stored in the node. For each finished sum, the gradient hooks run and may replace
// it, then it is added to grad(), then the post-accumulate hooks run. Final callbacks run when the
// whole pass is over.
//
// Saved tensors and versions. A node saves the tensors that its backward reads, without copying
// them. Each Storage has a version that every write increments, and reading a saved tensor whose
// version has changed is an error. The pass frees a node's saved tensors once the node has run,
// unless retain_graph is set.
//
// Views and in-place writes. The graph never mutates: x.add_(y) is recorded as x + y, and that
// result becomes x's history. A write to a view gives the view's base a new history instead. Every
// view of that base is then stale, and history_of() rebuilds its history from the base's when it is
// next used. Staleness goes by TensorImpl::recorded_writes, not by the version: a write under
// no_grad changes values but no history.
//
// Custom Functions. The user's forward runs unrecorded, and one FunctionNode stands for all of it.
// That node calls the user's backward, and detects the mistakes that would give a wrong gradient.
// One is a second derivative through a tensor that forward computed unrecorded. To tell those from
// constants, such as a dropout mask, operators and writes maintain Storage::is_independent.
//
// The files, in an order for reading:
//   node               Node, and what its backward receives
//   history            a tensor's side of the graph: leaves, grad(), hooks
//   engine             the backward pass
//   gradients          the entry from call(); the formulas are in *_gradients.cpp, by family
//   saved_tensor       saving a tensor, and the version check
//   writes             in-place writes and stale views
//   function           custom Functions; function_context.cpp has the tensors that they keep
//   cpp_function       Function<T> and Context for C++ (Python's are in python/bindings)
//   forward_mode       Jacobian-vector products, from two backward passes
//   checkpoint         recomputing saved tensors instead of keeping them
//   caller, identity, drawing   names for messages, aliasing tests, Graphviz output
// Edge and a tensor's autograd fields are in core/tensor.h. backward() and grad() are declared in
// upslope/autograd.h.
#pragma once

#include <functional>

#include "ops/dispatch/call.h"
#include "upslope/autograd.h"

namespace upslope::autograd {

// By default, a gradient that one hook keeps is copied for the tensor's next hook. PyTorch's
// libraries need both to get the same tensor.
void share_gradient_among_hooks(bool shares);

// Like backward(), but accumulates only into the grad() of `inputs`.
void backward_into(TensorSpan outputs, TensorSpan inputs, const BackwardOptions& options);

// Where a pass over a part of a graph ends.
struct PassBoundary {
  std::span<const Edge> edges;
  // Sees each gradient that a node returns, and gives the one to use.
  FunctionRef<Tensor(const Tensor&)> on_gradient;
};
// Returns the gradient that arrives at each of the boundary's edges, or an undefined one. It runs
// neither their nodes nor their hooks, changes no grad(), and retains the graph.
Tensors backward_until(TensorSpan outputs, const Tensors& gradients, const PassBoundary& boundary);

// Queues a final callback, which runs once the outermost backward() on this thread has accumulated
// all its gradients. Call it from a hook; it throws if no backward() is running.
void after_backward(std::function<void()> callback);

}  // namespace upslope::autograd
