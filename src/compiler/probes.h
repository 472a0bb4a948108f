// A way to watch values while a model runs. A value inside a loop or an if cannot be made an output
// of the model, since it is computed any number of times, or never. A probe is a node that hands
// its input to a function each time that it runs. No file ever holds one.
#pragma once

#include <deque>
#include <functional>

#include "graph/graph.h"

namespace upslope {

// Owns the functions that probes call, and so must outlive every run of the probed graphs.
class Probes {
 public:
  // The tensor is on the CPU, and may be strided. Its memory is valid only during the call.
  using Observer = std::function<void(const Tensor&)>;

  Probes() = default;
  Probes(const Probes&) = delete;
  Probes& operator=(const Probes&) = delete;

  // Appends a probe of the value to the graph. Nothing reads a probe, so a later pass drops it.
  void add(Graph& graph, ValueId value, Observer observer);

 private:
  std::deque<Observer> observers_;  // a deque never moves its elements
};

}  // namespace upslope
