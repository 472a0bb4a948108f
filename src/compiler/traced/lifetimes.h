// What the passes for traced graphs need to know in order to move a node without using more memory.
#pragma once

#include <span>

#include "graph/graph.h"

namespace upslope {

// An elementwise node that is not there to make its input contiguous.
bool is_elementwise(const Node& node);
inline bool is_view(const Node& node) { return node.op->view != nullptr; }
// Whether it is a kernel that is never fused, such as a matmul.
bool is_opaque(const Node& node);

// A named size is taken to be fairly large.
double estimated_bytes(const TensorType& type);

// Nodes are known by their positions in the graph. A view counts as its base.
class Lifetimes {
 public:
  static constexpr size_t kNone = SIZE_MAX;

  explicit Lifetimes(const Graph& graph);

  ValueId base_of(ValueId value) const { return bases_[value]; }
  // kNone for inputs and constants.
  size_t producer(ValueId value) const { return producers_[bases_[value]]; }
  // In order, and without views. kNone stands for the graph's outputs.
  const std::vector<size_t>& readers(ValueId value) const { return readers_[bases_[value]]; }
  bool is_alive_at(ValueId value, size_t position) const;
  bool has_opaque_node_between(size_t first, size_t last) const {
    return opaque_before_[last] > opaque_before_[first];
  }
  // Whether these nodes can wait until that position, with no more memory held meanwhile.
  bool can_delay(std::span<const size_t> nodes, size_t from, size_t to) const;

 private:
  const Graph& graph_;
  std::vector<ValueId> bases_;
  std::vector<size_t> producers_;
  std::vector<std::vector<size_t>> readers_;
  std::vector<size_t> opaque_before_;
};

}  // namespace upslope
