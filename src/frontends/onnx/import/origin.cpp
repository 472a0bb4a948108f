#include "frontends/onnx/import/origin.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "frontends/onnx/import/inputs.h"

namespace upslope::onnx {
namespace {

using Json = nlohmann::json;

// As ONNX's operator schemas write it, such as "seq(tensor(float))".
std::string type_name(const proto::TypeProto& type, int32_t element_type) {
  if (type.has_optional_type())
    return "optional(" + type_name(type.optional_type().elem_type(), element_type) + ")";
  if (type.has_sequence_type())
    return "seq(" + type_name(type.sequence_type().elem_type(), element_type) + ")";
  const std::string name = proto::TensorProto::DataType_IsValid(element_type)
                               ? proto::TensorProto::DataType_Name(
                                     static_cast<proto::TensorProto::DataType>(element_type))
                               : "undefined";
  return "tensor(" + to_lower(name) + ")";
}

// Whether the graph's tensor of that name says all there is to say about the value.
bool is_plain(const proto::ValueInfoProto& value) {
  return !value.type().has_sequence_type() && !value.type().has_optional_type() &&
         narrow_type_of(value.type().tensor_type().elem_type()) == 0;
}

// [name, type, shape]. `imported` is the value's tensor in the graph, if it is one.
Json describe_value(const proto::ValueInfoProto& value, const TensorType* imported) {
  const auto& declared = innermost_type(value.type()).tensor_type();
  const Shape shape = imported != nullptr ? imported->shape : declared_shape(value);
  Json sizes = Json::array();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool has_name =
        axis < declared.shape().dim_size() && !declared.shape().dim(axis).dim_param().empty();
    sizes.push_back(shape[axis].is_number() ? Json(shape[axis].number())
                    : has_name              ? Json(declared.shape().dim(axis).dim_param())
                                            : Json());
  }
  const int32_t element_type = declared.elem_type() == 0 && imported != nullptr
                                   ? element_type_of(imported->dtype)
                                   : declared.elem_type();
  return Json::array({value.name(), type_name(value.type(), element_type), sizes});
}

// The declared inputs, outputs and overridable initializers, as JSON. Empty if the graph's own
// inputs and outputs say the same.
std::string describe_interface(const proto::ModelProto& model, const Graph& graph) {
  std::map<std::string_view, const TensorType*> types;
  for (const ValueId id : graph.inputs) types[graph.values[id].name] = &graph.values[id].type;
  for (const auto& [name, id] : graph.outputs) types.emplace(name, &graph.values[id].type);
  const std::set<std::string_view> weights = weight_names(model.graph());

  Json lists = {
      {"inputs", Json::array()}, {"outputs", Json::array()}, {"initializers", Json::array()}};
  bool is_needed = false;
  const auto add = [&](const char* list, const proto::ValueInfoProto& value) {
    lists[list].push_back(describe_value(value, types[value.name()]));
    is_needed = is_needed || !is_plain(value) || types[value.name()] == nullptr;
  };
  for (const auto& input : model.graph().input()) {
    if (!weights.contains(input.name())) {
      add("inputs", input);
    } else if (model.ir_version() >= 4) {  // before that, every weight had to be listed as an input
      add("initializers", input);
    }
  }
  for (const auto& output : model.graph().output()) add("outputs", output);
  return is_needed ? lists.dump(-1, ' ', true, Json::error_handler_t::replace) : "";
}

}  // namespace

Metadata origin_of(const proto::ModelProto& model, const Graph& graph) {
  Metadata origin = {{"producer_name", model.producer_name()},
                     {"domain", model.domain()},
                     {"version", std::to_string(model.model_version())},
                     {"description", model.doc_string()},
                     {"graph_name", model.graph().name()},
                     {"graph_description", model.graph().doc_string()}};
  const auto add_size_names = [&](const proto::ValueInfoProto& value) {
    const auto& dims = value.type().tensor_type().shape().dim();
    for (int axis = 0; axis < dims.size(); ++axis) {
      if (!dims[axis].dim_param().empty())
        origin[fmt::format("{}:{}", value.name(), axis)] = dims[axis].dim_param();
    }
  };
  std::ranges::for_each(model.graph().input(), add_size_names);
  std::ranges::for_each(model.graph().output(), add_size_names);
  if (std::string interface = describe_interface(model, graph); !interface.empty())
    origin["interface"] = std::move(interface);
  return origin;
}

}  // namespace upslope::onnx
