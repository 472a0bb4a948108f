#include "compiler/traced/min_cut.h"

#include <algorithm>

namespace upslope {

void MinCut::add_edge(size_t from, size_t to, double cost) {
  edges_of_[from].push_back(edges_.size());
  edges_.push_back({to, cost});
  edges_of_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

// Returns whether the sink can still be reached.
bool MinCut::find_levels() {
  levels_.assign(edges_of_.size(), -1);
  levels_[source()] = 0;
  std::vector<size_t> queue{source()};
  for (size_t next = 0; next < queue.size(); ++next) {
    const size_t vertex = queue[next];
    for (const size_t index : edges_of_[vertex]) {
      const auto& [to, room] = edges_[index];
      if (room == 0 || levels_[to] >= 0) continue;
      levels_[to] = levels_[vertex] + 1;
      queue.push_back(to);
    }
  }
  return levels_[sink()] >= 0;
}

// Sends flow along one shortest path to the sink, and returns how much.
double MinCut::push(size_t vertex, double limit) {
  if (vertex == sink()) return limit;
  for (size_t& next = next_edge_[vertex]; next < edges_of_[vertex].size(); ++next) {
    const size_t index = edges_of_[vertex][next];
    auto& [to, room] = edges_[index];
    if (room == 0 || levels_[to] != levels_[vertex] + 1) continue;
    if (const double flow = push(to, std::min(limit, room)); flow > 0) {
      room -= flow;
      edges_[index ^ 1].room += flow;
      return flow;
    }
  }
  return 0;
}

std::vector<bool> MinCut::solve() {
  while (find_levels()) {
    next_edge_.assign(edges_of_.size(), 0);
    while (push(source(), kUncuttable) > 0) {
    }
  }
  std::vector<bool> is_with_sink;
  is_with_sink.reserve(levels_.size());
  for (const int64_t level : levels_) is_with_sink.push_back(level < 0);
  return is_with_sink;
}

}  // namespace upslope
