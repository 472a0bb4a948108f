#include "frontends/onnx/import/inputs.h"

#include <algorithm>
#include <set>

#include "core/text.h"

namespace upslope::onnx {
namespace {

Dim fresh_size(const std::string& input, size_t axis) {
  return Dim::named(fmt::format("{}_dim{}", input, axis));
}

// Converters use these names for any unknown size, so two axes that have one need not be equal. A
// leading question mark is for the names that the graph builder makes up.
bool is_placeholder(const std::string& name) {
  return name.empty() || name.starts_with('?') || name == "None" || name == "-1" || name == "*";
}

const proto::TypeProto::Tensor& tensor_type_of(const proto::ValueInfoProto& value) {
  return innermost_type(value.type()).tensor_type();
}

bool is_sequence(const proto::TypeProto& type) {
  return (type.has_optional_type() ? type.optional_type().elem_type() : type).has_sequence_type();
}

// For a tensor whose rank only the feed tells. An axis of 1 may be there only to be broadcast or
// squeezed, so it stays a number.
Shape shape_like(const std::string& name, Shape fed) {
  for (size_t axis = 0; axis < fed.size(); ++axis) {
    if (fed[axis] != 1) fed[axis] = fresh_size(name, axis);
  }
  return fed;
}

class InputReader {
 public:
  InputReader(const ImportOptions& options, const InputRules& rules)
      : options_(options), rules_(rules) {}

  const TensorType* fed(const std::string& name) const {
    if (rules_.feed == nullptr) return nullptr;
    const auto found = rules_.feed->find(name);
    return found == rules_.feed->end() ? nullptr : &found->second;
  }

  Input read(const proto::ValueInfoProto& value) {
    if (!innermost_type(value.type()).has_tensor_type())
      fail("only tensors, sequences of them and optionals are supported");
    Input input{.name = value.name(),
                .element_type = tensor_type_of(value).elem_type(),
                .is_sequence = is_sequence(value.type())};
    const DType dtype = dtype_from(input.element_type);
    const bool is_optional = value.type().has_optional_type() && rules_.feed != nullptr;
    if (!input.is_sequence) {
      if (!is_optional || fed(input.name) != nullptr)
        input.tensors.push_back({.name = input.name, .type = {dtype, shape_of(value)}});
      return input;
    }
    if (rules_.feed == nullptr)
      fail("a sequence can be fed only to a model that is opened from its ONNX file");
    for (size_t index = 0;; ++index) {
      const std::string name = part_name(input.name, std::to_string(index));
      if (fed(name) == nullptr) break;
      input.tensors.push_back({.name = name, .type = {dtype, shape_like(name, fed(name)->shape)}});
    }
    input.is_sequence = !is_optional || !input.tensors.empty();
    return input;
  }

  // A name is only a hint that axes are equal. Where the feed shows otherwise, the later axes get
  // other names.
  void settle_names(Value& input) {
    Shape& shape = input.type.shape;
    shape = fixed_.apply(shape);
    const TensorType* given = fed(input.name);
    const bool has_sizes = given != nullptr && given->shape.size() == shape.size();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_number()) continue;
      const Dim size = has_sizes ? given->shape[axis] : 0;
      auto& names = names_of_[DimCode::of(shape[axis])];
      const Dim own = names.empty()
                          ? shape[axis]
                          : Dim::named(fmt::format("{}@{}:{}", shape[axis], input.name, axis));
      const Dim shared = names.try_emplace(size.number(), own).first->second;
      shape[axis] = rules_.trusts_names ? shared : own;
      if (has_sizes && std::ranges::count(rules_.fixed_names, shape[axis]) > 0) shape[axis] = size;
    }
  }

 private:
  void fix(Dim name, int64_t size) {
    if (size < 0) fail("the size '{}' cannot be {}", name, size);
    fixed_.bind(name, size);
  }

  Shape shape_of(const proto::ValueInfoProto& value) {
    if (const auto given = options_.shapes.find(value.name()); given != options_.shapes.end())
      return override_shape(value, given->second);
    Shape shape = declared_shape(value);
    // ONNX Runtime cannot tell a scalar from a missing shape, and takes any for both.
    if (shape.empty() && fed(value.name()) != nullptr)
      return shape_like(value.name(), fed(value.name())->shape);
    if (!tensor_type_of(value).has_shape() && rules_.feed == nullptr)
      fail("the model does not give its shape; give one with --shape or shapes=");
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis].is_number()) continue;
      const auto& dim = tensor_type_of(value).shape().dim(axis);
      if (const auto size = options_.sizes.find(dim.dim_param()); size != options_.sizes.end())
        fix(shape[axis], size->second);
      for (const auto& [wanted, size] : options_.denoted_sizes) {
        if (!wanted.empty() && to_lower(wanted) == to_lower(dim.denotation()))
          fix(shape[axis], size);
      }
    }
    return shape;
  }

  // Applies the user's shape to an input. Where it gives a number for a named size, that also
  // applies to the other inputs with that name.
  Shape override_shape(const proto::ValueInfoProto& input, const Ints& given) {
    const Shape declared = declared_shape(input);
    const bool has_shape = tensor_type_of(input).has_shape();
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
        if (is_named) fix(declared[axis], given[axis]);
      }
    }
    return shape;
  }

  const ImportOptions& options_;
  const InputRules& rules_;
  DimBindings fixed_;
  // For each of the file's names, the name that its axes get, by their size in the feed.
  std::map<int64_t, std::map<int64_t, Dim>> names_of_;
};

}  // namespace

std::vector<Input> read_inputs(const proto::GraphProto& graph, const ImportOptions& options,
                               const InputRules& rules) {
  const std::set<std::string_view> weights = weight_names(graph);
  InputReader reader(options, rules);
  std::vector<Input> inputs;
  std::vector<std::string> names;
  for (const auto& input : graph.input()) {
    if (weights.contains(input.name()) && reader.fed(input.name()) == nullptr) continue;
    names.push_back("'" + input.name() + "'");
    inputs.push_back(
        with_context([&] { return "input " + names.back(); }, [&] { return reader.read(input); }));
  }
  for (const auto& [name, sizes] : options.shapes) {
    if (std::ranges::find(inputs, name, &Input::name) == inputs.end()) {
      throw UnknownName(fmt::format("a shape is given for '{}', but the model's inputs are: {}",
                                    name, join(names)));
    }
  }
  for (Input& input : inputs) {
    for (Value& tensor : input.tensors) reader.settle_names(tensor);
  }
  return inputs;
}

std::set<std::string_view> weight_names(const proto::GraphProto& graph) {
  std::set<std::string_view> names;
  for (const auto& initializer : graph.initializer()) names.insert(initializer.name());
  return names;
}

bool needs_feed(const proto::GraphProto& graph, const ImportOptions& options) {
  const std::set<std::string_view> weights = weight_names(graph);
  return std::ranges::any_of(graph.input(), [&](const proto::ValueInfoProto& input) {
    return !weights.contains(input.name()) && !options.shapes.contains(input.name()) &&
           (is_sequence(input.type()) || !tensor_type_of(input).has_shape());
  });
}

bool share_a_name(const std::vector<Input>& inputs) {
  std::set<int64_t> seen;
  for (const Input& input : inputs) {
    for (const Value& tensor : input.tensors) {
      for (const Dim size : tensor.type.shape) {
        if (!size.is_number() && !seen.insert(DimCode::of(size)).second) return true;
      }
    }
  }
  return false;
}

std::string part_name(const std::string& sequence, const std::string& part) {
  return sequence + "[" + part + "]";
}

const proto::TypeProto& innermost_type(const proto::TypeProto& type) {
  const proto::TypeProto& held = type.has_optional_type() ? type.optional_type().elem_type() : type;
  return held.has_sequence_type() ? held.sequence_type().elem_type() : held;
}

Shape declared_shape(const proto::ValueInfoProto& value) {
  Shape shape;
  for (const auto& dim : tensor_type_of(value).shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.push_back(dim.dim_value());
    } else {
      shape.push_back(is_placeholder(dim.dim_param()) ? fresh_size(value.name(), shape.size())
                                                      : Dim::named(dim.dim_param()));
    }
  }
  return shape;
}

}  // namespace upslope::onnx
