// The passes that simplify_traced and fuse_traced run, in their order here.
#pragma once

#include "compiler/rewriter.h"

namespace upslope {

// Leaves floating reductions bare, with their axes kept: a load, a finish and the dropping of axes
// become nodes of their own. Logic on the results of floating comparisons, and counts of them, are
// done in floating point, so that they fuse with their neighbours.
Graph unpack_reductions(const Graph& graph);

// Simplifies the gathers and scatters of one element in each row, as in a loss against class
// indices.
Graph simplify_picks(const Graph& graph);

// Where elementwise nodes read a concatenation of equal parts, or are cut into such parts, runs
// them on each part. One kernel can then compute all of the parts.
Graph split_into_parts(const Graph& graph);

// Moves reshapes and expands from between elementwise nodes and reductions to after them.
Graph sink_views(const Graph& graph);

// Takes the maximum and the sum of a written-out logsumexp from one exp_sum reduction. Unlike
// recognize_logsumexp, it leaves both for backward to read, and keeps the formula's infinities.
Graph recognize_exp_sums(const Graph& graph);

// Computes once what several nodes compute, within their programs too. A part of a program that is
// smaller than its result becomes a node. Unless `may_extend_lives`, no value is kept across a
// kernel that does not fuse.
Graph share_subexpressions(const Graph& graph, bool may_extend_lives);

// Turns each concatenation of values that have just been given that axis into a node of kStackOp.
Graph recognize_stacks(Graph graph);

// Turns the nodes that share an iteration space into one node of kFusedOp.
Graph fuse_node_groups(const Graph& graph, bool is_for_gpu);

}  // namespace upslope
