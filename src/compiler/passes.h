#pragma once

#include "graph/graph.h"

namespace upslope {

// Runs the passes below in their order here: those up to hoist_slices, and then the rest.
Graph simplify(Graph graph);
Graph fuse(Graph graph);
inline Graph optimize(Graph graph) { return fuse(simplify(std::move(graph))); }

// Replaces the composites that ask for it by their bodies.
Graph inline_composites(const Graph& graph);

// Runs the nodes whose inputs are all constant. Quantised weights stay as they are.
Graph fold_constants(const Graph& graph);

// Runs the products of a quantised model on integers, and dequantises the weights that are left.
Graph use_integer_gemms(const Graph& graph);

// Drops views that change nothing, and reshapes that undo one another.
Graph simplify_views(const Graph& graph);

// Moves the constants that a loop reads into its body, and optimises that.
Graph optimize_loops(const Graph& graph);

// Replaces log(sum(exp(x))), with or without a shift by x's maximum, by one reduction.
Graph recognize_logsumexp(const Graph& graph);

// These replace the chains of arithmetic that exporters write by the operators that they stand for.
Graph recognize_layer_norm(const Graph& graph);
Graph recognize_activations(const Graph& graph);

// Replaces a product, elementwise steps, a softmax and a second product by one attention node.
Graph fuse_attention(const Graph& graph);

// Turns each convolution and matmul with constant weights into its fused form, which has packed
// weights and a channels-last output. Scales and shifts by channel that follow it (a bias, a
// batch norm) go into the weights and the bias.
Graph pack_weights(const Graph& graph);

// Where only a few rows of a value are ever read, such as a classifier's one token, computes only
// those, as far back as rows are independent.
Graph hoist_slices(const Graph& graph);

// Merges connected elementwise nodes into one program.
Graph fuse_elementwise(const Graph& graph);

// Moves an elementwise node into the epilogue of the fused product that it reads.
Graph fuse_epilogues(const Graph& graph);

// Moves an elementwise node into the load of the reduction that reads it.
Graph fuse_reductions(const Graph& graph);

}  // namespace upslope
