#include "frontends/onnx/import/inputs.h"

#include <algorithm>
#include <set>

namespace upslope::onnx {
namespace {

Dim fresh_size(const std::string& input, size_t axis) {
  return Dim::named(fmt::format("{}_dim{}", input, axis));
}

// Converters use these names for any unknown size, so two axes that have one need not be equal.
bool is_placeholder(const std::string& name) {
  return name.empty() || name == "?" || name == "None" || name == "-1" || name == "*";
}

Shape declared_shape(const proto::ValueInfoProto& input) {
  Shape shape;
  for (const auto& dim : input.type().tensor_type().shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.push_back(dim.dim_value());
    } else {
      shape.push_back(is_placeholder(dim.dim_param()) ? fresh_size(input.name(), shape.size())
                                                      : Dim::named(dim.dim_param()));
    }
  }
  return shape;
}

// Applies the user's shape to an input. Where it gives a number for a named size, that is added to
// `fixed`, so that it also applies to the other inputs with that name.
Shape override_shape(const proto::ValueInfoProto& input, const Ints& given, DimBindings& fixed) {
  const Shape declared = declared_shape(input);
  const bool has_shape = input.type().tensor_type().has_shape();
  if (has_shape && given.size() != declared.size()) {
    fail("the shape {} has {} axes, but the model takes {}", given, given.size(), declared);
  }
  Shape shape;
  for (size_t axis = 0; axis < given.size(); ++axis) {
    if (given[axis] < -1) fail("the shape {} has a negative size; -1 means any size", given);
    const bool is_named = has_shape && !declared[axis].is_number();
    if (given[axis] == -1) {
      shape.push_back(is_named ? declared[axis] : fresh_size(input.name(), axis));
    } else {
      shape.push_back(given[axis]);
      if (is_named) fixed.bind(parts_of(declared[axis]).name, given[axis]);
    }
  }
  return shape;
}

TensorType read_type(const proto::ValueInfoProto& input, const InputShapes& shapes,
                     DimBindings& fixed) {
  if (!input.type().has_tensor_type()) fail("only tensors are supported");
  const DType dtype = dtype_from(input.type().tensor_type().elem_type());
  if (const auto given = shapes.find(input.name()); given != shapes.end()) {
    return {dtype, override_shape(input, given->second, fixed)};
  }
  if (!input.type().tensor_type().has_shape()) {
    fail("the model does not give its shape; give one with --shape or shapes=");
  }
  return {dtype, declared_shape(input)};
}

}  // namespace

std::vector<Value> read_inputs(const proto::GraphProto& graph, const InputShapes& shapes) {
  // Old exporters list the weights among the inputs.
  std::set<std::string_view> weights;
  for (const auto& initializer : graph.initializer()) weights.insert(initializer.name());

  std::vector<Value> inputs;
  std::vector<std::string> names;
  DimBindings fixed;
  for (const auto& input : graph.input()) {
    if (weights.contains(input.name())) continue;
    names.push_back("'" + input.name() + "'");
    inputs.push_back({input.name(),
                      with_context([&] { return "input " + names.back(); },
                                   [&] { return read_type(input, shapes, fixed); }),
                      {}});
  }
  for (const auto& [name, sizes] : shapes) {
    if (std::ranges::find(inputs, name, &Value::name) == inputs.end()) {
      throw UnknownName(fmt::format("a shape is given for '{}', but the model's inputs are: {}",
                                    name, join(names)));
    }
  }
  for (Value& input : inputs) input.type.shape = fixed.apply(input.type.shape);
  return inputs;
}

}  // namespace upslope::onnx
