#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace upslope {

// The cheapest set of edges whose removal parts a source from a sink, by Dinic's algorithm.
class MinCut {
 public:
  static constexpr double kUncuttable = std::numeric_limits<double>::infinity();

  // The vertices are those below `count`, and the source and the sink.
  explicit MinCut(size_t count) : edges_of_(count + 2) {}

  size_t source() const { return edges_of_.size() - 2; }
  size_t sink() const { return edges_of_.size() - 1; }
  // Costs are whole numbers. Some cut must have a finite cost.
  void add_edge(size_t from, size_t to, double cost);

  // For each vertex, whether it is on the sink's side. Of equal cuts, that side is the largest.
  std::vector<bool> solve();

 private:
  // Edges come in pairs, one each way.
  struct Edge {
    size_t to;
    double room;
  };

  bool find_levels();
  double push(size_t vertex, double limit);

  std::vector<Edge> edges_;
  std::vector<std::vector<size_t>> edges_of_;
  std::vector<int64_t> levels_;  // the distance from the source, or -1
  std::vector<size_t> next_edge_;
};

}  // namespace upslope
