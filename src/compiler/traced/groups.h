#pragma once

#include "compiler/traced/lifetimes.h"

namespace upslope {

// A concatenation along a new axis, as one node that a group can take in. Attribute: axis.
extern const Op kStackOp;
bool joins_parts(const Node& node);

// Nodes that one kernel can compute. See FusedProblem.
struct NodeGroup {
  std::vector<size_t> members;  // sorted
  size_t position = 0;          // of the member in whose place they all run
  Shape shape;
  DType compute = DType::float32;
  Ints row_axes;
};

// In the order of their positions.
std::vector<NodeGroup> find_node_groups(const Graph& graph, const Lifetimes& lifetimes,
                                        bool is_for_gpu);

}  // namespace upslope
