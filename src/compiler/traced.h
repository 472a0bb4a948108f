// The passes for the graphs that `jit` traces. Those hold the calls of eager code, backward passes
// and optimisers' steps included. Their weights are inputs, and they are never stored in a file.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace upslope {

// The first pass. `is_joint` says that partition() comes next, and decides which of the values that
// forward and backward have in common are kept.
Graph simplify_traced(const Graph& graph, bool is_joint);

// A forward pass and its backward pass, traced as one graph. Forward's inputs and outputs come
// first. The other inputs, such as the outputs' gradients, exist only once backward runs.
struct JointGraph {
  Graph graph;
  size_t forward_inputs = 0;
  size_t forward_outputs = 0;
  // The inputs that forward's caller overwrites, and that backward therefore cannot read.
  std::vector<size_t> overwritten_inputs;
};

struct Partition {
  // Its inputs are forward's. Its outputs are forward's, and then the further values that it saves.
  Graph forward;
  // Its inputs are the saved values, and then the joint graph's other inputs. Its outputs are the
  // joint graph's other outputs. It has every read_sizes node whose names it needs.
  Graph backward;

  struct Saved {
    bool is_input = false;  // of `forward`; otherwise an output of it
    size_t index = 0;
  };
  std::vector<Saved> saved;
};

// Splits the graph, and chooses between saving each value and computing it again.
Partition partition(const JointGraph& joint);

// The last pass, which fuses.
Graph fuse_traced(const Graph& graph, bool is_for_gpu);

}  // namespace upslope
