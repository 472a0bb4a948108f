// The compiler's passes. Each takes one graph, and most build a new one with `rewrite`
// (rewriter.h). `simplify` and `fuse` run them on the model and on the body of every loop and if
// in it (bodies.h). The passes that lower the precision come between the two
// (precision/precision.h).
//
// A GEMM here is a matmul or a convolution. Its fused form has packed weights, a bias, and an
// epilogue: an elementwise program that runs on each tile of the result before it is stored.
#pragma once

#include "core/function_ref.h"
#include "graph/graph.h"

namespace upslope {

// Runs the passes below, in their order here, from inline_composites to hoist_slices.
Graph simplify(Graph graph);
// Runs the rest.
Graph fuse(Graph graph);
inline Graph optimize(Graph graph) { return fuse(simplify(std::move(graph))); }

// Replaces each composite that has the trait `is_inlined` by its body.
Graph inline_composites(const Graph& graph);

// Turns the state that a loop's body returns unchanged into an invariant of the loop. Readers of
// its final value read the initial one instead; so do the readers of a value that both branches of
// an if pass through.
void forward_unchanged_values(Graph& graph);

// Keeps weights that are dequantized in blocks packed, where a matmul or a lookup reads them.
Graph use_block_gemms(const Graph& graph);

// Runs the nodes whose inputs are all constant. Quantized weights are not dequantized yet.
Graph fold_constants(const Graph& graph);

// Moves a dequantize node into the bodies that capture its result, so that use_integer_gemms finds
// it beside the GEMM that it feeds.
void sink_dequantizers(Graph& graph);

// Runs the GEMMs of a model that arrives quantized on integers, keeps its activations in 8 bits
// between them, and dequantizes the other weights.
Graph use_integer_gemms(const Graph& graph);

// Turns each constant that a body captures into a constant of that body. Bodies that share a weight
// then pack it separately, but the file stores equal bytes once.
void sink_constants(Graph& graph);

// Drops views that change nothing, and reshapes that undo one another.
Graph simplify_views(const Graph& graph);

// Replaces log(sum(exp(x))), with or without a shift by x's maximum, by one reduction.
Graph recognize_logsumexp(const Graph& graph);

// Exporters write a norm, a GELU or a SiLU out as arithmetic. These restore the operator.
Graph recognize_layer_norm(const Graph& graph);
Graph recognize_rms_norm(const Graph& graph);
Graph recognize_activations(const Graph& graph);

// Replaces a matmul, elementwise steps, a softmax and a second matmul by one attention node.
Graph fuse_attention(const Graph& graph);

// Where attention reads an input that was concatenated with new keys or values, makes that a
// key-value cache (ops/gemm/kv_cache.h). Its layers then share their lengths and masks.
Graph recognize_caches(const Graph& graph);

// Turns each GEMM with constant weights into its fused form; a convolution's has a channels-last
// output. The per-channel scales and shifts that follow it (a bias, a batch norm) are folded into
// the weights and the bias.
Graph pack_weights(const Graph& graph);

// Where only a few rows of a value are ever read, such as a classifier's one token, computes only
// those rows, as far back as rows are independent.
Graph hoist_slices(const Graph& graph);

// Joins the block-quantized matmuls that read one input.
Graph merge_projections(const Graph& graph);

// Merges connected elementwise nodes into one program.
Graph fuse_elementwise(const Graph& graph);

// Moves an elementwise node into the epilogue of the fused GEMM that it reads.
Graph fuse_epilogues(const Graph& graph);

// Moves an elementwise node into the `load` program of the reduction that reads it.
Graph fuse_reductions(const Graph& graph);

// Does the work of fuse_elementwise and fuse_reductions, but skips no rounding to 16 bits, and
// moves a node into a later one only where that is allowed.
using MayMove = FunctionRef<bool(const Node& node, const Node& into)>;
Graph fuse_programs(const Graph& graph, MayMove may_move);

}  // namespace upslope
