#pragma once

#include <unordered_map>

#include "frontends/onnx/lower/chooser.h"
#include "frontends/onnx/lower/lowerings.h"
#include "graph/builder.h"

namespace upslope::onnx {

// The state that all the scopes of one attempt at an import have in common.
struct ImportState {
  int64_t opset;
  TensorReader& tensors;
  const CustomOperators& custom;
  Chooser chooser;
  // Each node's place in the file, counting those of subgraphs.
  const std::unordered_map<const proto::NodeProto*, int64_t>& node_numbers;
  // Bounds the work. A loop's body is lowered again when the sizes of its state change, and nested
  // loops multiply the repeats.
  int64_t lowerings_left;
};

// Lowers one graph, and holds its tensors by name. The scope of a loop body or a branch also sees
// the names in the scopes that enclose it.
class Scope {
 public:
  explicit Scope(ImportState& state, const Scope* outer = nullptr, TensorSpan iterations = {})
      : state_(state), outer_(outer), iterations_(iterations) {}

  // Binds a name.
  void define(const std::string& name, Operand value);
  // Call define() for each of the graph's inputs first. It may stand in for an initializer.
  Outputs lower(const proto::GraphProto& graph);
  // How far that got, also after an error.
  size_t defined_count() const { return values_.size(); }

 private:
  Tensor with_short_sizes(const Tensor& tensor);
  Outputs lower_subgraph(const proto::GraphProto& graph, const Outputs& inputs,
                         TensorSpan iterations) const;
  const Operand& find(const std::string& name) const;
  Outputs outputs_of(const proto::NodeProto& source, Outputs inputs);
  void lower(const proto::NodeProto& source);

  ImportState& state_;
  const Scope* outer_;
  TensorSpan iterations_;
  GraphBuilder& builder_ = GraphBuilder::current();
  std::unordered_map<int64_t, Dim> short_sizes_;
  std::unordered_map<std::string, Operand> values_;
  // Node outputs that their lowering does not produce. Using one is an error.
  std::unordered_map<std::string, std::string> unsupported_outputs_;
};

}  // namespace upslope::onnx
