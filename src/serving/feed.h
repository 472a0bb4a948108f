// The tensors that a run is given by name, and how they match a graph's inputs.
#pragma once

#include "graph/graph.h"

namespace upslope {

using Feed = std::map<std::string, Tensor>;

// Throws, listing the graph's inputs, if none has that name.
size_t input_index(const Graph& graph, const std::string& name);
// The same for its outputs.
size_t output_index(const Graph& graph, const std::string& name);

// The inputs in the graph's order. Throws for a name that is missing or unknown.
Tensors in_graph_order(const Graph& graph, const Feed& feed);

// Whether the names, types and shapes are what the graph takes.
bool takes(const Graph& graph, const Feed& feed);

}  // namespace upslope
