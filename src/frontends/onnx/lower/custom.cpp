#include "frontends/onnx/lower/lowerings.h"

namespace upslope::onnx {

Outputs lower_custom(const Node& node, const proto::NodeProto& source,
                     const CustomOperators::value_type& op, Tracer& graph) {
  using Attribute = proto::AttributeProto;
  Attrs attrs;
  for (const Attribute& attribute : source.attribute()) {
    const std::string& name = attribute.name();
    switch (attribute.type()) {
      case Attribute::INT:
        set_custom_attribute(attrs, name, Ints{node.integer(name)});
        break;
      case Attribute::INTS:
        set_custom_attribute(attrs, name, node.integers(name));
        break;
      case Attribute::FLOAT:
        set_custom_attribute(attrs, name, std::vector{static_cast<float>(node.real(name))});
        break;
      case Attribute::FLOATS:
        set_custom_attribute(attrs, name, node.reals(name));
        break;
      case Attribute::STRING:
        set_custom_text(attrs, name, node.text(name, ""));
        break;
      default:
        fail("the attribute '{}' is not supported: a custom operator takes numbers and text", name);
    }
  }
  Tensors inputs;
  for (size_t index = 0; index < node.input_count(); ++index) inputs.push_back(node.input(index));
  Outputs outputs;
  attrs = describe_custom_call(op.first, *op.second, inputs, node.output_count(), std::move(attrs));
  for (const Tensor& output : graph.record(kCustomOp, inputs, attrs)) outputs.push_back({output});
  return outputs;
}

}  // namespace upslope::onnx
