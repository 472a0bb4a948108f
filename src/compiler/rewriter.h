// How a pass is written. Graphs are not edited in place: `rewrite` replays a graph into a new one,
// node by node, and the pass may answer for any node by calling ordinary operators on the new
// values. The rest of this file is for looking at the old graph in order to decide.
#pragma once

#include <optional>

#include "core/function_ref.h"
#include "graph/builder.h"

namespace upslope {

// The producer and the readers of each value of a graph.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  // Null for inputs and constants.
  const Node* producer(ValueId value) const { return producers_[value]; }
  // Each reader once, in order; a null entry stands for the graph's outputs.
  const std::vector<const Node*>& readers(ValueId value) const { return readers_[value]; }
  // Null unless exactly one node needs the value, and the graph's outputs do not.
  const Node* sole_reader(ValueId value) const {
    return readers_[value].size() == 1 ? readers_[value][0] : nullptr;
  }

 private:
  std::vector<const Node*> producers_;
  std::vector<std::vector<const Node*>> readers_;
};

// The new graph's counterpart of each value that has been rewritten so far. A constant is a tensor
// with data, so operators on constants alone run at once.
class NewValues {
 public:
  NewValues(GraphBuilder& builder, size_t count) : builder_(builder), tensors_(count) {}

  GraphBuilder& builder() const { return builder_; }
  Tensor& operator[](ValueId value) { return tensors_[value]; }
  const Tensor& operator[](ValueId value) const { return tensors_[value]; }
  Tensors of(const std::vector<ValueId>& values) const;

 private:
  GraphBuilder& builder_;
  std::vector<Tensor> tensors_;
};

// Computes a node's outputs anew by calling operators, or returns nothing to keep the node.
using Replace = FunctionRef<std::optional<Tensors>(const Node&, const NewValues&)>;

// Rebuilds the graph node by node. Whatever is left without a reader is dropped, so a fusion need
// only replace its last node. `finish` may change the values just before the outputs are added.
Graph rewrite(
    const Graph& graph, Replace replace, FunctionRef<void(NewValues&)> finish = [](NewValues&) {});

// Whether each node is known, and its outputs have the ranks that its shape rule gives. A file may
// declare any, so a pass that runs on a loaded model asks this first.
bool has_checked_ranks(const Graph& graph);

// Adds the node as it is, but on these inputs.
Tensors keep_node(const Graph& graph, const Node& node, const Tensors& inputs);

// Whether the node is a view that gives its input as it is, such as a reshape to the same shape.
bool is_identity_view(const Graph& graph, const Node& node);

// The value at the start of the chain of reshapes that makes this one; itself if there is none.
ValueId before_reshapes(const Uses& uses, ValueId value);

// Whether the last two axes have the same sizes.
bool have_equal_matrices(const Shape& a, const Shape& b);

// The number in a constant of one element. Nothing if the constant has more than `rank` axes, since
// broadcasting with it would then change a shape.
std::optional<double> scalar_in(const Value& value, int64_t rank);

// An operand that broadcasts to `output`, as a vector with an entry for each channel. Undefined
// unless it is a constant that varies along the channels alone.
Tensor by_channel(const Value& operand, const TensorType& output, int64_t channel_axis);

// Whether it is an elementwise node with that Program object, not merely an equal one.
bool runs(const Node& node, const ProgramPtr& program);

// The operation of an elementwise node that applies just one to its inputs, in their order.
std::optional<ScalarOp> single_op(const Node& node);

}  // namespace upslope
