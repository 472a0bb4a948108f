#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "core/shape.h"
#include "frontends/onnx/tensors.h"
#include "ops/dispatch/op.h"

namespace upslope::onnx {

class Chooser;
struct Sequence;

// What an ONNX name stands for. Exporters compute shapes with tensor operators, so a constant
// int64 tensor may hold named sizes, as the codes of Dims.
struct Operand {
  Tensor tensor;
  bool holds_sizes = false;
  DType declared = DType::int64;  // the type that such sizes have in the model
  // For a list that depends on data: those of its entries that are known now nevertheless.
  std::vector<std::optional<Dim>> hints;
  // ONNX's code of the type that the elements have in the model, if `tensor` holds them in a wider
  // one. Otherwise 0.
  int32_t narrow_type = 0;
  // Set instead of `tensor` for a sequence.
  std::shared_ptr<const Sequence> sequence;
  // An optional that holds nothing. One that holds a value is that value.
  bool is_absent = false;

  // As a tensor that operators can take.
  Tensor data() const;
  // Whether the elements are integers or named sizes that are known now.
  bool is_known_sizes() const;
  // Those elements, flattened.
  Shape sizes() const;
  // `values` as sizes of 0 or more. An entry with a hint is that; the rest are read at run time.
  Shape with_hints(const Tensor& values) const;
};

// A tensor of that shape which holds `sizes`.
Operand sizes_operand(const Shape& sizes, const Ints& shape, DType declared = DType::int64);

using Outputs = std::vector<Operand>;

Outputs as_outputs(TensorSpan tensors);

// Lowers a node's subgraph on these inputs, into the graph that is being built. The last argument
// has the counters of all the loops around the subgraph.
using LowerGraph = FunctionRef<Outputs(const proto::GraphProto&, const Outputs&, TensorSpan)>;

// One node, as its lowering sees it.
class Node {
 public:
  Node(const proto::NodeProto& node, int64_t opset, std::vector<Operand> inputs,
       TensorReader& tensors, LowerGraph lower_graph, TensorSpan iterations = {},
       Chooser* chooser = nullptr)
      : node_(node),
        opset_(opset),
        inputs_(std::move(inputs)),
        tensors_(tensors),
        lower_graph_(lower_graph),
        iterations_(iterations),
        chooser_(chooser) {}

  int64_t opset() const { return opset_; }
  // The counters of the loops around the node, from the outermost in.
  TensorSpan iterations() const { return iterations_; }

  // For a rank that depends on sizes or data.
  Chooser& chooser() const {
    if (chooser_ == nullptr)
      fail("the rank would depend on the sizes, which is not supported here");
    return *chooser_;
  }

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const {
    return index < inputs_.size() && inputs_[index].tensor.defined();
  }
  const Operand& operand(size_t index) const;
  // All the inputs, for the operators that take sequences and optionals too.
  std::span<const Operand> operands() const { return inputs_; }
  Tensor input(size_t index) const { return operand(index).data(); }
  // Undefined if it is left out.
  Tensor optional_input(size_t index) const { return has_input(index) ? input(index) : Tensor(); }
  Tensor scalar_input(size_t index, const Tensor& fallback = {}) const;
  // Whether a list of integers is left out, or is known without the model's data.
  bool is_known(size_t index) const { return !has_input(index) || operand(index).is_known_sizes(); }
  // Integers as sizes. Those that depend on data are read when the model runs.
  Shape sizes_input(size_t index) const;
  // The same for integers that cannot be negative.
  Shape counts_input(size_t index) const;
  Dim count_input(size_t index) const;
  // For a parameter that became the input `index` in opset `moved_in`: whether this node's opset
  // is older, so that it is the attribute `name`. Throws if such a node has the input anyway.
  bool moves_later(size_t index, const std::string& name, int64_t moved_in) const;
  // A list that was the attribute `name` before opset `moved_in`, and is an input since.
  std::optional<Shape> sizes_from(size_t index, const std::string& name, int64_t moved_in) const;

  size_t output_count() const { return node_.output_size(); }
  bool has_output(int index) const {
    return index < node_.output_size() && !node_.output(index).empty();
  }

  // With no fallback, the attribute is required.
  bool has(const std::string& name) const { return find(name) != nullptr; }
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {}) const;
  bool flag(const std::string& name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(const std::string& name, std::optional<double> fallback = {}) const;
  std::string text(const std::string& name, const std::string& fallback) const;
  // A text that must be one of the choices; the first is the default.
  std::string choice(const std::string& name, std::initializer_list<std::string> choices) const;
  std::vector<std::string> texts(const std::string& name) const;
  Ints integers(const std::string& name, const std::optional<Ints>& fallback = {}) const;
  // integer() and integers() refuse more than 32 bits, which could overflow a size. These take any.
  int64_t any_integer(const std::string& name, std::optional<int64_t> fallback = {}) const;
  Ints any_integers(const std::string& name, const std::optional<Ints>& fallback = {}) const;
  std::vector<float> reals(const std::string& name) const;
  Operand tensor(const std::string& name) const;
  int64_t axis(int64_t fallback, int64_t rank) const;
  DType dtype(const std::string& name, DType fallback) const;
  // `counters` are those of the loops that this node makes around the subgraph.
  Outputs subgraph(const std::string& name, const Outputs& inputs = {},
                   const Tensors& counters = {}) const;

  // For attributes that make no difference here.
  void ignore(std::initializer_list<std::string> names) const { read_.insert(names); }
  // Throws for an attribute that the lowering has not read, since it might change the result.
  void refuse_unread_attributes() const;

 private:
  const proto::AttributeProto* find(const std::string& name) const;
  const proto::AttributeProto* find(const std::string& name,
                                    proto::AttributeProto::AttributeType type, bool required) const;

  const proto::NodeProto& node_;
  int64_t opset_;
  std::vector<Operand> inputs_;
  TensorReader& tensors_;
  LowerGraph lower_graph_;
  TensorSpan iterations_;
  Chooser* chooser_;
  mutable std::set<std::string> read_;
};

}  // namespace upslope::onnx
