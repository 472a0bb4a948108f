#pragma once

#include "graph/graph.h"

namespace upslope {

// Lets the variants of a model hold each weight once.
class WeightPool {
 public:
  void add(const Graph& graph);
  // Replaces each weight by an equal one of the pool. The few constants that are left are copied,
  // since each would keep the whole of its file alive. An empty pool changes nothing.
  Graph shared_by(Graph graph);

 private:
  Tensor equal_to(const Tensor& constant);

  std::multimap<int64_t, Tensor> by_count_;
};

}  // namespace upslope
