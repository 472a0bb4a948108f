#include "frontends/onnx/import.h"

#include <climits>
#include <unordered_map>

#include "frontends/onnx/inputs.h"
#include "frontends/onnx/lowerings.h"
#include "frontends/onnx/topology.h"
#include "graph/builder.h"
#include "io/file_kind.h"

namespace upslope {
namespace onnx {
namespace {

constexpr int64_t kOldestOpset = 7;
// A later opset may have changed what an operator means.
constexpr int64_t kNewestOpset = 29;

const Lowerings& lowerings() {
  static const Lowerings table = [] {
    Lowerings all;
    add_elementwise_lowerings(all);
    add_layer_lowerings(all);
    add_reduction_lowerings(all);
    add_shape_lowerings(all);
    return all;
  }();
  return table;
}

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::shared_ptr<proto::ModelProto> parse(const SharedBytes& file) {
  if (file.bytes.size() > INT_MAX) {
    fail("an ONNX file cannot be over 2 GB; save its weights as external data");
  }
  auto model = std::make_shared<proto::ModelProto>();
  if (model->ParseFromArray(file.bytes.data(), static_cast<int>(file.bytes.size())) &&
      model->has_graph() && model->opset_import_size() > 0) {
    return model;
  }
  // Field 1, the IR version, comes first in every ONNX file.
  if (file.text().starts_with('\x08')) {
    fail("the ONNX file is truncated or damaged; download or export it again");
  }
  fail_wrong_kind(file, "an ONNX model");
}

int64_t opset_of(const proto::ModelProto& model, const std::string& domain) {
  for (const auto& entry : model.opset_import()) {
    if (entry.domain() == domain ||
        (is_default_domain(entry.domain()) && is_default_domain(domain))) {
      return entry.version();
    }
  }
  return 0;
}

std::string full_name(const std::string& domain, const std::string& op) {
  return is_default_domain(domain) ? op : domain + "." + op;
}

std::string describe(const std::vector<UnsupportedOperators::Use>& uses) {
  constexpr size_t kNodesShown = 5;
  std::map<std::string, std::vector<std::string>> nodes_of;
  for (const auto& [node, domain, op, opset] : uses) {
    nodes_of[fmt::format("{} (opset {})", full_name(domain, op), opset)].push_back("'" + node +
                                                                                   "'");
  }
  std::string text = "the model uses unsupported operators:";
  for (const auto& [op, nodes] : nodes_of) {
    const size_t shown = std::min(nodes.size(), kNodesShown);
    text += fmt::format("\n  {} at node {}", op, join(std::span(nodes).first(shown)));
    if (nodes.size() > shown) text += fmt::format(" and {} more", nodes.size() - shown);
  }
  return text;
}

void check_support(const proto::ModelProto& model, const CustomOperators& custom) {
  std::vector<UnsupportedOperators::Use> unsupported;
  for (const auto& node : model.graph().node()) {
    const std::string name = full_name(node.domain(), node.op_type());
    if (custom.contains(name) || lowerings().contains(name)) continue;
    unsupported.push_back({name_of(node), is_default_domain(node.domain()) ? "" : node.domain(),
                           node.op_type(), opset_of(model, node.domain())});
  }
  if (!unsupported.empty()) throw UnsupportedOperators(std::move(unsupported));
  const int64_t opset = opset_of(model, "");
  const auto& nodes = model.graph().node();
  const bool needs_opset = std::any_of(nodes.begin(), nodes.end(), [](const auto& node) {
    return is_default_domain(node.domain());
  });
  if (needs_opset && (opset < kOldestOpset || opset > kNewestOpset)) {
    fail("opset {} is not supported, only {} to {}; convert the model with onnx.version_converter",
         opset, kOldestOpset, kNewestOpset);
  }
  if (model.graph().sparse_initializer_size() > 0) fail("sparse weights are not supported");
  if (model.graph().output_size() == 0) fail("the model has no outputs");
}

class Importer {
 public:
  Importer(const std::shared_ptr<proto::ModelProto>& model, const Path& folder,
           const ImportOptions& options)
      : model_(*model), options_(options), opset_(opset_of(*model, "")), tensors_(model, folder) {}

  Graph import() {
    const proto::GraphProto& graph = model_.graph();
    for (const Value& input : read_inputs(graph, options_.shapes)) {
      define(input.name, {options_.adapt_input ? options_.adapt_input(builder_, input)
                                               : builder_.add_input(input.name, input.type)});
    }
    for (const auto& initializer : graph.initializer()) {
      with_context([&] { return "weight '" + initializer.name() + "'"; },
                   [&] { define(initializer.name(), {tensors_.read(initializer)}); });
    }
    const std::vector<const proto::NodeProto*> nodes = sort_nodes(graph);
    for (const proto::NodeProto* node : nodes) {
      with_context([&] { return fmt::format("node '{}' ({})", name_of(*node), node->op_type()); },
                   [&] { lower(*node); });
    }
    for (const auto& output : graph.output()) {
      const std::string& name = output.name();
      const Tensor value = find(name).data();
      builder_.add_output(name, options_.adapt_output
                                    ? options_.adapt_output(name, alias_of(graph, name), value)
                                    : value);
    }
    Graph result = builder_.finish();
    for (const auto& entry : model_.metadata_props()) result.metadata[entry.key()] = entry.value();
    return result;
  }

 private:
  // Small constants are computed on at once, since shapes and attributes may depend on them.
  // Weights are left for the compiler to fold.
  void define(const std::string& name, Operand value) {
    constexpr int64_t kSmallConstant = 64;
    if (!is_traced(value.tensor) && is_floating(value.tensor.dtype()) &&
        value.tensor.numel() > kSmallConstant) {
      value.tensor = builder_.add_constant(value.tensor);
    }
    builder_.set_value_name(value.tensor, name);
    if (!values_.emplace(name, std::move(value)).second) fail("'{}' is defined twice", name);
  }

  const Operand& find(const std::string& name) const {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (const auto found = left_out_.find(name); found != left_out_.end()) {
      fail("'{}' is {}, which is not supported", name, found->second);
    }
    fail("the tensor '{}' is not an input, a weight or any node's output", name);
  }

  void lower(const proto::NodeProto& source) {
    std::vector<Operand> inputs;
    for (const std::string& name : source.input()) {
      inputs.push_back(name.empty() ? Operand{} : find(name));
    }
    builder_.set_node_name(name_of(source));
    const Node node(source, opset_, std::move(inputs), tensors_);
    const std::string op = full_name(source.domain(), source.op_type());
    const auto custom = options_.custom_operators.find(op);
    const Outputs outputs = custom == options_.custom_operators.end()
                                ? lowerings().at(op)(node)
                                : lower_custom(node, source, *custom, builder_);
    node.refuse_unread_attributes();
    for (int index = 0; index < source.output_size(); ++index) {
      const std::string& name = source.output(index);
      if (index >= std::ssize(outputs)) {
        left_out_[name] =
            fmt::format("output {} of the {} node '{}'", index, source.op_type(), name_of(source));
      } else if (!name.empty()) {
        define(name, outputs[index]);
      }
    }
  }

  const proto::ModelProto& model_;
  const ImportOptions& options_;
  int64_t opset_;
  TensorReader tensors_;
  GraphBuilder builder_;
  std::unordered_map<std::string, Operand> values_;
  std::unordered_map<std::string, std::string> left_out_;  // an error only if they are used
};

}  // namespace
}  // namespace onnx

UnsupportedOperators::UnsupportedOperators(std::vector<Use> found)
    : Error(onnx::describe(found)), uses(std::move(found)) {}

Graph import_onnx(const SharedBytes& file, const Path& folder, const ImportOptions& options) {
  const auto model = onnx::parse(file);
  if (!options.outputs.empty()) onnx::cut_at(*model->mutable_graph(), options.outputs);
  onnx::check_support(*model, options.custom_operators);
  return onnx::Importer(model, folder, options).import();
}

}  // namespace upslope
