// Guesses from the weights alone which channels of each activation are large. A transformer has a
// few that are far larger than the rest, and the weights that they meet matter most.
#pragma once

#include "graph/graph.h"

namespace upslope {

// For each value, its power: the mean square of each index along its last axis, or one number for
// all of them. It takes all the elements to be independent, and the graph's inputs to have 1.
std::vector<Tensor> estimate_powers(const Graph& graph);

// The [channels, K] weights of a fused matmul. Undefined unless they are constant, and not float64.
Tensor matmul_weights_of(const Graph& graph, const Node& node);

}  // namespace upslope
