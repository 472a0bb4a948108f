// g.op(...) in a Function's `symbolic`: builds one ONNX node, and runs the importer's lowering on
// it.
#include "frontends/onnx/export/export.h"
#include "frontends/onnx/export/writer.h"
#include "frontends/onnx/import/functions.h"
#include "frontends/onnx/lower/lowerings.h"

namespace upslope {

Tensors apply_onnx_operator(Exporter& exporter, const std::string& name, TensorSpan inputs,
                            const onnx::Attributes& attributes, size_t output_count) {
  using namespace onnx;
  const size_t colons = name.find("::");
  const std::string domain = colons == std::string::npos ? "" : name.substr(0, colons);
  const std::string op = full_name(domain == "onnx" ? "" : domain,
                                   colons == std::string::npos ? name : name.substr(colons + 2));
  const auto owner = std::make_shared<proto::NodeProto>();  // constants point into it
  proto::NodeProto& source = *owner;
  add_attributes(source, attributes);
  for (size_t i = 0; i < inputs.size(); ++i) source.add_input(std::to_string(i));
  for (size_t i = 0; i < output_count; ++i) source.add_output(std::to_string(i));
  const auto custom = exporter.custom_operators().find(op);
  const bool is_custom = custom != exporter.custom_operators().end();
  if (!is_custom && !lowerings().contains(op)) {
    fail("there is no operator '{}'; list a custom one in an op file, and give that as op_file",
         name);
  }

  // `given` has only the defined inputs. An undefined one is an optional input that was left out.
  const auto lower = [&](TensorSpan given) {
    std::vector<Operand> operands;
    size_t next = 0;
    for (const Tensor& input : inputs)
      operands.push_back({input.defined() ? given[next++] : input});
    TensorReader reader(owner, {});
    const auto no_graphs = [](const proto::GraphProto&, const Outputs&, TensorSpan) -> Outputs {
      fail("subgraphs are not supported here");
    };
    const onnx::Node node(source, kWrittenOpset, std::move(operands), reader, no_graphs);
    const Outputs outputs =
        is_custom ? lower_custom(node, source, *custom, exporter) : lowerings().at(op)(node);
    node.refuse_unread_attributes();
    if (outputs.size() < output_count) fail("it has only {} output(s)", outputs.size());
    Tensors results;
    for (size_t i = 0; i < output_count; ++i) results.push_back(outputs[i].data());
    return results;
  };
  Tensors given;
  for (const Tensor& input : inputs) {
    if (input.defined()) given.push_back(input);
  }
  return with_context([&] { return name; },
                      [&] { return is_custom ? lower(given) : exporter.apply(given, lower); });
}

}  // namespace upslope
