// What the runtime does for a graph with key-value caches (ops/gemm/kv_cache.h), so that decoding
// a token neither copies them nor plans the model again.
#pragma once

#include "graph/graph.h"

namespace upslope {

// An output that extends an input which nothing else reads, so one buffer may serve as both.
struct CachePorts {
  size_t input = 0;
  size_t output = 0;
  Dim capacity;  // of the output
  Dim added;     // positions, in each run
};
std::vector<CachePorts> find_cache_ports(const Graph& graph);

// The prelude is the few nodes whose sizes change with each token although the caches' do not, such
// as those that read a growing mask. As a segment of their own, only they need new plans. This
// moves them and the checks to the front, and returns their number.
size_t move_prelude_first(Graph& graph);

// The sizes whose values tell one plan of the graph from another. They are its named sizes, except
// that a cache's capacity of max(a, b) counts as one.
Shape sizes_of_plans(const Graph& graph);

}  // namespace upslope
