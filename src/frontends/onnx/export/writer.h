// Helpers for writing ONNX protos: nodes, constants, and sizes that are computed at run time.
#pragma once

#include <map>
#include <tuple>

#include "core/function_ref.h"
#include "frontends/onnx/attribute.h"
#include "frontends/onnx/tensors.h"
#include "graph/graph.h"

namespace upslope::onnx {

using Name = std::string;
using Names = std::vector<Name>;

void add_attributes(proto::NodeProto& node, const Attributes& attributes);
// Visits the node, and then every node of its subgraphs.
void visit_nested(const proto::NodeProto& node, FunctionRef<void(const proto::NodeProto&)> visit);
void describe(proto::ValueInfoProto& info, const std::string& name, const TensorType& type);
// Sets the IR version and the opsets that the graph needs, and returns the bytes of the file.
std::string serialize(proto::ModelProto& model);

// Appends nodes to an ONNX graph, and names their results. Callers name it `add`, so that a formula
// reads add("Exp", {add("Sub", {x, y})}).
class Writer {
 public:
  // A tensor in the graph, or a constant that is written only where it is needed.
  struct Value {
    Name name;
    TensorType type;
    Tensor constant;
  };

  explicit Writer(proto::GraphProto& graph) : main_graph_(graph), graph_(&graph) {}

  Names add_node(const std::string& op, const Names& inputs, const Attributes& attributes,
                 size_t output_count);
  Name operator()(const std::string& op, const Names& inputs, const Attributes& attributes = {}) {
    return add_node(op, inputs, attributes, 1)[0];
  }
  proto::NodeProto& last_node() { return *graph_->mutable_node(graph_->node_size() - 1); }
  // Returns a graph attribute of the nodes that `write` adds. They may read any earlier name.
  proto::AttributeProto subgraph(const std::string& attribute,
                                 FunctionRef<std::vector<Value>()> write);

  // Adds an initializer to the main graph, once for each tensor.
  Name constant(const Tensor& tensor);
  Name number(double value, DType dtype);
  Name name_of(const Value& value) { return as(value, value.type.dtype); }
  // The value, cast to `dtype`.
  Name as(const Value& value, DType dtype);
  Name cast(const Name& name, DType from, DType to);

  // The sizes as a 1-d int64 tensor.
  Name sizes(const Shape& shape);
  Name reshaped(const Name& name, const Shape& shape);
  // These record where named sizes come from: the axes of a tensor, or the elements of a 1-d one. A
  // name keeps its first definition.
  void define_sizes_by_shape(const Name& tensor, const TensorType& type);
  void define_sizes_by_elements(const Name& list, const Shape& names);

  // The program's result in `dtype`, with the arithmetic done in `compute`.
  Name run_program(const Program& program, std::span<const Value> inputs, DType compute,
                   DType dtype);

 private:
  struct SizeSource {
    Name name;
    int64_t index;
    bool is_shape;  // whether `index` is an axis of the tensor, rather than an element
  };

  Name new_name(const std::string& stem) { return fmt::format("/{}_{}", stem, ++name_count_); }
  // The size as an int64 tensor of shape [1].
  Name size(Dim dim);

  proto::GraphProto& main_graph_;
  proto::GraphProto* graph_;  // the one that nodes go to
  int64_t name_count_ = 0;
  // By storage, type, and offset with sizes and strides. Each call of a layer transposes its
  // weights anew, so one constant may come as many tensors.
  std::map<std::tuple<std::shared_ptr<Storage>, DType, std::vector<int64_t>>, Name> constants_;
  std::map<int64_t, SizeSource> size_sources_;  // by DimCode
  std::map<int64_t, Name> sizes_;               // those computed so far, by DimCode
};

}  // namespace upslope::onnx
