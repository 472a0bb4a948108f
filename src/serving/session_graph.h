// The graph that sessions run. It is derived from a loaded model's, and has the same weights.
#pragma once

#include "runtime/caches.h"

namespace upslope {

// The graph's caches, if all can stay in buffers of one capacity that is larger than their length.
// Otherwise none.
std::vector<CachePorts> find_growable_caches(const Graph& graph);

// The input of [batch, length] whose sums are the lengths in those caches, if there is one.
std::optional<size_t> find_counted_mask(const Graph& graph);

inline constexpr const char* kFilledName = "?filled";

// Each of those caches' inputs and outputs becomes such a buffer. Further inputs follow the graph's
// own, one for each cache. They are empty, and their shape [length, 0] gives the past's length.
//
// A last input and a last output, both named kFilledName, count the positions that each sequence
// fills before and after the run. A -1 stands for any number.
Graph with_cache_buffers(Graph graph, std::span<const CachePorts> caches, bool uses_float16);

// Whether a session with `last_position` keeps only the end of this output's axis 1.
inline bool has_positions(const TensorType& output) { return output.rank() == 3; }

// Computes only the last position of those outputs, where nothing else needs the others.
Graph with_last_positions(const Graph& graph, const std::set<std::string>& outputs);

// Whether the two rewrites above may be used. They rely on knowing each node.
bool can_rewrite_for_sessions(const Graph& graph);

}  // namespace upslope
