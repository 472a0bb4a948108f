#pragma once

#include <map>

#include "frontends/onnx/attribute.h"
#include "frontends/onnx/tensors.h"
#include "graph/graph.h"

namespace upslope::onnx {

using Name = std::string;
using Names = std::vector<Name>;

void add_attributes(proto::NodeProto& node, const Attributes& attributes);
void describe(proto::ValueInfoProto& info, const std::string& name, const TensorType& type);
// Adds the versions and opsets that its graph needs.
std::string serialize(proto::ModelProto& model);

// Appends nodes to an ONNX graph, and names their results.
class Writer {
 public:
  // A tensor in the graph, or a constant that is written only where it is needed.
  struct Value {
    Name name;
    TensorType type;
    Tensor constant;
  };

  explicit Writer(proto::GraphProto& graph) : graph_(graph) {}

  Names add_node(const std::string& op, const Names& inputs, const Attributes& attributes,
                 size_t output_count);
  Name operator()(const std::string& op, const Names& inputs, const Attributes& attributes = {}) {
    return add_node(op, inputs, attributes, 1)[0];
  }
  proto::NodeProto& last_node() { return *graph_.mutable_node(graph_.node_size() - 1); }

  Name constant(const Tensor& tensor);
  Name number(double value, DType dtype);
  Name name_of(const Value& value) { return as(value, value.type.dtype); }
  Name as(const Value& value, DType dtype);
  Name cast(const Name& name, DType from, DType to);

  // A list of int64.
  Name sizes(const Shape& shape);
  Name reshaped(const Name& name, const Shape& shape);
  // Says that a named size is that entry of a list, or with `is_shape`, of a tensor's shape.
  void define_size(Dim name, const Name& source, int64_t index, bool is_shape);

  // The program's result in `dtype`, with the arithmetic done in `compute`.
  Name run_program(const Program& program, std::span<const Value> inputs, DType compute,
                   DType dtype);

 private:
  struct SizeSource {
    Name name;
    int64_t index;
    bool is_shape;
  };

  Name new_name(const std::string& stem) { return fmt::format("/{}_{}", stem, ++names_); }
  // A list of one.
  Name size(Dim dim);

  proto::GraphProto& graph_;
  int64_t names_ = 0;
  std::map<std::shared_ptr<TensorImpl>, Name> constants_;
  std::map<int64_t, SizeSource> size_sources_;
  std::map<int64_t, Name> sizes_;
};

}  // namespace upslope::onnx
