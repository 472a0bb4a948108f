#pragma once

#include <unordered_map>

#include "graph/graph.h"
#include "ops/dispatch/call.h"

namespace upslope {

// A number for TensorImpl::trace that no other has.
uint64_t new_trace();

// While a builder lives it is its thread's tracer: operators called on its tensors become nodes.
// Tensors with data that meet them become constants.
class GraphBuilder final : public Tracer {
 public:
  // A builder that `captures` takes tensors of the graphs round it, as further inputs.
  explicit GraphBuilder(bool captures = false);
  // This thread's innermost one.
  static GraphBuilder& current();

  Tensor add_input(const std::string& name, const TensorType& type);
  void add_output(const std::string& name, const Tensor& tensor);
  // A stand-in for the tensor, so that operators on it are recorded rather than run.
  Tensor add_constant(const Tensor& tensor);

  // The name of the nodes recorded from now on.
  void set_node_name(std::string name) { node_name_ = std::move(name); }
  const std::string& node_name() const { return node_name_; }
  // Does nothing unless the tensor is a value of this graph.
  void set_value_name(const Tensor& tensor, const std::string& name);

  Tensors record(const Op& op, TensorSpan inputs, const Attrs& attrs) override;
  Dim new_size() override;
  // Adds `node` as it is, but for its inputs and outputs.
  Tensors append(Node node, TensorSpan inputs, std::span<const TensorType> output_types);

  const Tensors& captured() const { return captured_; }
  Graph finish();

 private:
  Tensor add_value(Value value);
  ValueId value_of(const Tensor& tensor);

  Graph graph_;
  uint64_t trace_;
  std::string node_name_;
  // The key's tensor is kept alive, so that no other takes its address.
  std::unordered_map<std::shared_ptr<TensorImpl>, ValueId> constants_;
  bool captures_;
  Tensors captured_;
  std::map<std::pair<uint64_t, ValueId>, ValueId> captured_ids_;
  Tracer* outer_;
  int64_t new_sizes_ = 0;
  TracerScope scope_;
};

}  // namespace upslope
