#pragma once

#include <unordered_map>

#include "graph/graph.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Returns a new id for TensorImpl::trace, which says what graph a traced tensor belongs to.
uint64_t new_trace();

// Builds a graph by tracing. While a builder lives it is its thread's tracer: an operator that is
// called on its tensors becomes a node, and any operand that has data becomes a constant.
class GraphBuilder final : public Tracer {
 public:
  // With `can_capture`, as for the body of a loop or a branch, a tensor of an enclosing graph may
  // be used here and becomes a further input.
  explicit GraphBuilder(bool can_capture = false);
  // This thread's innermost builder.
  static GraphBuilder& current();
  // The tensor's data, if it is a constant of a graph that this thread is building, or a view or a
  // cast of one. Otherwise the tensor itself.
  static Tensor known_value(const Tensor& tensor);

  Tensor add_input(const std::string& name, const TensorType& type);
  void add_output(const std::string& name, const Tensor& tensor);
  // Returns a traced tensor for the constant, so that operators on it are recorded rather than run.
  Tensor add_constant(const Tensor& tensor);
  // The tensor's value in this graph. On first use, that adds it as a constant or captures it.
  ValueId value_of(const Tensor& tensor);

  // The name of the nodes recorded from now on.
  void set_node_name(std::string name) { node_name_ = std::move(name); }
  const std::string& node_name() const { return node_name_; }
  // Does nothing unless the tensor is a value of this graph.
  void set_value_name(const Tensor& tensor, const std::string& name);

  Tensors record(const Op& op, TensorSpan inputs, const Attrs& attrs) override;
  Dim new_size() override;
  // Adds a ready-made node. Its lists of inputs and outputs are replaced.
  Tensors append(Node node, TensorSpan inputs, std::span<const TensorType> output_types);

  // The enclosing graphs' tensors that became inputs, in the order of those inputs.
  const Tensors& captured() const { return captured_; }
  // The graph so far.
  const Graph& graph() const { return graph_; }
  // Removes dead nodes and returns the graph.
  Graph finish();

 private:
  Tensor add_value(Value value);
  // Undefined if it is not known within that many nodes.
  Tensor constant_behind(ValueId id, int steps) const;

  Graph graph_;
  uint64_t trace_;
  std::string node_name_;
  // The keys own their tensors, so that an address is never reused for another tensor.
  std::unordered_map<std::shared_ptr<TensorImpl>, ValueId> constants_;
  bool can_capture_;
  Tensors captured_;
  std::map<std::pair<uint64_t, ValueId>, ValueId> captured_ids_;  // by trace and value
  Tracer* outer_;
  int64_t new_size_count_ = 0;
  TracerScope scope_;
};

}  // namespace upslope
