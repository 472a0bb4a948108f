#include "frontends/onnx/lower/node.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/tensor.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope::onnx {

using Attribute = proto::AttributeProto;

static int64_t checked_int32(const std::string& name, int64_t value) {
  if (value < -INT32_MAX || value > INT32_MAX)
    fail("the attribute '{}' has {}, over the limit of {}", name, value, INT32_MAX);
  return value;
}

// Before IR version 2, only the field that is set tells an attribute's type. With none set, it is
// an empty list of any type.
static bool has_type(const Attribute& attribute, Attribute::AttributeType type) {
  if (attribute.type() != Attribute::UNDEFINED) return attribute.type() == type;
  const std::pair<bool, Attribute::AttributeType> fields[] = {
      {attribute.has_f(), Attribute::FLOAT},
      {attribute.has_i(), Attribute::INT},
      {attribute.has_s(), Attribute::STRING},
      {attribute.has_t(), Attribute::TENSOR},
      {attribute.has_g(), Attribute::GRAPH},
      {attribute.floats_size() > 0, Attribute::FLOATS},
      {attribute.ints_size() > 0, Attribute::INTS},
      {attribute.strings_size() > 0, Attribute::STRINGS}};
  for (const auto& [is_set, field_type] : fields) {
    if (is_set) return field_type == type;
  }
  return type == Attribute::FLOATS || type == Attribute::INTS || type == Attribute::STRINGS;
}

Tensor Operand::data() const {
  return holds_sizes ? cast(reshape(sizes_tensor(sizes()), tensor.shape()), declared) : tensor;
}

bool Operand::is_known_sizes() const {
  constexpr int64_t kMaxSizes = 4096;  // more than that is data
  return !is_traced(tensor) && is_integer(tensor.dtype()) && tensor.numel() <= kMaxSizes;
}

Shape Operand::sizes() const {
  const Tensor codes = contiguous(cast(tensor, DType::int64));
  Shape result;
  for (const int64_t code : std::span(codes.data<int64_t>(), codes.numel())) {
    result.push_back(holds_sizes ? DimCode::to_dim(code) : Dim(code));
  }
  return result;
}

Shape Operand::with_hints(const Tensor& values) const {
  Shape sizes = read_sizes(values);
  for (size_t i = 0; i < std::min(sizes.size(), hints.size()); ++i) {
    const Dim hint = hints[i].value_or(0);
    if (hint != 0 && surely_not_negative(hint)) sizes[i] = hint;
  }
  return sizes;
}

Outputs as_outputs(TensorSpan tensors) {
  Outputs outputs;
  for (const Tensor& tensor : tensors) outputs.push_back({tensor});
  return outputs;
}

Operand sizes_operand(const Shape& sizes, const Ints& shape, DType declared) {
  std::vector<int64_t> codes;
  for (const Dim size : sizes) codes.push_back(DimCode::of(size));
  if (is_static(sizes)) return {cast(tensor(codes, shape), declared)};
  return {tensor(codes, shape), true, declared};
}

const Operand& Node::operand(size_t index) const {
  if (!has_input(index)) fail("input {} is missing", index);
  return inputs_[index];
}

Shape Node::sizes_input(size_t index) const {
  const Operand& input = operand(index);
  const std::string& name = node_.input(static_cast<int>(index));
  if (!is_integer(input.tensor.dtype())) {
    fail("the input '{}' must hold integers, not {}", name, input.tensor.dtype());
  }
  return input.is_known_sizes() ? input.sizes() : read_integers(input.data());
}

Shape Node::counts_input(size_t index) const {
  return is_known(index) ? sizes_input(index) : operand(index).with_hints(input(index));
}

Dim Node::count_input(size_t index) const {
  const Shape counts = counts_input(index);
  if (counts.size() != 1) fail("input {} must be one integer, but has {}", index, counts.size());
  return counts[0];
}

Tensor Node::scalar_input(size_t index, const Tensor& fallback) const {
  return has_input(index) || !fallback.defined() ? reshape(input(index), {}) : fallback;
}

bool Node::moves_later(size_t index, const std::string& name, int64_t moved_in) const {
  if (opset_ < moved_in && has_input(index))
    fail("'{}' is an input only from opset {} on, and the model has opset {}", name, moved_in,
         opset_);
  return opset_ < moved_in;
}

std::optional<Shape> Node::sizes_from(size_t index, const std::string& name,
                                      int64_t moved_in) const {
  if (moves_later(index, name, moved_in))
    return has(name) ? std::optional(to_shape(any_integers(name))) : std::nullopt;
  return has_input(index) ? std::optional(sizes_input(index)) : std::nullopt;
}

const Attribute* Node::find(const std::string& name) const {
  for (const Attribute& attribute : node_.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

const Attribute* Node::find(const std::string& name, Attribute::AttributeType type,
                            bool required) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr && required) fail("the attribute '{}' is missing", name);
  if (attribute != nullptr && !has_type(*attribute, type)) {
    fail("the attribute '{}' must be of type {}", name, Attribute::AttributeType_Name(type));
  }
  read_.insert(name);
  return attribute;
}

int64_t Node::integer(const std::string& name, std::optional<int64_t> fallback) const {
  return checked_int32(name, any_integer(name, fallback));
}

int64_t Node::any_integer(const std::string& name, std::optional<int64_t> fallback) const {
  const Attribute* attribute = find(name, Attribute::INT, !fallback);
  return attribute != nullptr ? attribute->i() : *fallback;
}

double Node::real(const std::string& name, std::optional<double> fallback) const {
  const Attribute* attribute = find(name, Attribute::FLOAT, !fallback);
  return attribute != nullptr ? attribute->f() : *fallback;
}

std::string Node::text(const std::string& name, const std::string& fallback) const {
  const Attribute* attribute = find(name, Attribute::STRING, false);
  return attribute != nullptr ? attribute->s() : fallback;
}

std::string Node::choice(const std::string& name,
                         std::initializer_list<std::string> choices) const {
  std::string value = text(name, *choices.begin());
  if (std::ranges::count(choices, value) == 0) {
    fail("the {} '{}' is not supported, only: {}", name, value, join(choices));
  }
  return value;
}

std::vector<std::string> Node::texts(const std::string& name) const {
  const auto& values = find(name, Attribute::STRINGS, true)->strings();
  return {values.begin(), values.end()};
}

int64_t Node::axis(int64_t fallback, int64_t rank) const {
  return wrap_axis(node_.op_type(), integer("axis", fallback), rank);
}

DType Node::dtype(const std::string& name, DType fallback) const {
  const int64_t number = integer(name, 0);
  if (narrow_type_of(number) != 0) fail("'{}' cannot be a float8, 4-bit or 2-bit type", name);
  return number == 0 ? fallback : dtype_from(number);
}

Outputs Node::subgraph(const std::string& name, const Outputs& inputs,
                       const Tensors& counters) const {
  Tensors iterations(iterations_.begin(), iterations_.end());
  iterations.append(counters.begin(), counters.end());
  return lower_graph_(find(name, Attribute::GRAPH, true)->g(), inputs, iterations);
}

Ints Node::integers(const std::string& name, const std::optional<Ints>& fallback) const {
  Ints values = any_integers(name, fallback);
  for (const int64_t value : values) checked_int32(name, value);
  return values;
}

Ints Node::any_integers(const std::string& name, const std::optional<Ints>& fallback) const {
  const Attribute* attribute = find(name, Attribute::INTS, !fallback);
  if (attribute == nullptr) return *fallback;
  return {attribute->ints().begin(), attribute->ints().end()};
}

std::vector<float> Node::reals(const std::string& name) const {
  const auto& values = find(name, Attribute::FLOATS, true)->floats();
  return {values.begin(), values.end()};
}

Operand Node::tensor(const std::string& name) const {
  const proto::TensorProto& stored = find(name, Attribute::TENSOR, true)->t();
  return {.tensor = tensors_.read(stored), .narrow_type = narrow_type_of(stored.data_type())};
}

void Node::refuse_unread_attributes() const {
  if (opset_ < 6) ignore({"consumed_inputs"});  // a hint about which buffers may be reused
  for (const Attribute& attribute : node_.attribute()) {
    if (!read_.contains(attribute.name())) {
      fail("the attribute '{}' is not supported in opset {}", attribute.name(), opset_);
    }
  }
}

}  // namespace upslope::onnx
