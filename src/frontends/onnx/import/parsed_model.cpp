#include "frontends/onnx/import/parsed_model.h"

#include <algorithm>
#include <climits>

#include "core/limits.h"
#include "frontends/onnx/import/functions.h"
#include "frontends/onnx/import/topology.h"
#include "frontends/onnx/lower/lowerings.h"
#include "io/file_kind.h"

namespace upslope {
namespace onnx {
namespace {

constexpr int64_t kMinOpset = 1;
// A later opset may have changed what an operator means.
constexpr int64_t kMaxOpset = 29;

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::shared_ptr<proto::ModelProto> parse(const SharedBytes& file) {
  if (file.bytes.size() > INT_MAX) {
    fail("the ONNX file is over the limit of 2 GiB; save its weights as external data");
  }
  auto model = std::make_shared<proto::ModelProto>();
  if (model->ParseFromArray(file.bytes.data(), static_cast<int>(file.bytes.size())) &&
      model->has_graph() && model->opset_import_size() > 0) {
    return model;
  }
  // Field 1, the IR version, comes first in every ONNX file.
  if (file.text().starts_with('\x08')) {
    fail(
        "the ONNX file is truncated or damaged, or nests graphs far over the limit of {} deep; "
        "download or export it again",
        kMaxNesting);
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

void for_each_node(const proto::GraphProto& graph, FunctionRef<void(const proto::NodeProto&)> visit,
                   int nesting = 0) {
  check_nesting(nesting);
  if (graph.sparse_initializer_size() > 0) fail("sparse weights are not supported");
  for (const auto& node : graph.node()) {
    visit(node);
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) for_each_node(attribute.g(), visit, nesting + 1);
    }
  }
}

void check_support(const proto::ModelProto& model, const CustomOperators& custom) {
  std::vector<UnsupportedOperators::Use> unsupported;
  bool needs_opset = false;
  for_each_node(model.graph(), [&](const proto::NodeProto& node) {
    needs_opset = needs_opset || is_default_domain(node.domain());
    const std::string name = full_name(node.domain(), node.op_type());
    if (custom.contains(name) || lowerings().contains(name)) return;
    unsupported.push_back({.node = name_of(node),
                           .domain = is_default_domain(node.domain()) ? "" : node.domain(),
                           .op = node.op_type(),
                           .opset = opset_of(model, node.domain())});
  });
  if (!unsupported.empty()) throw UnsupportedOperators(std::move(unsupported));
  const int64_t opset = opset_of(model, "");
  if (needs_opset && (opset < kMinOpset || opset > kMaxOpset)) {
    fail("opset {} is not supported, only {} to {}; convert the model with onnx.version_converter",
         opset, kMinOpset, kMaxOpset);
  }
  if (model.graph().output_size() == 0) fail("the model has no outputs");
}

void check_replacements(const proto::GraphProto& graph,
                        const std::map<std::string, Tensor>& weights) {
  for (const auto& initializer : graph.initializer()) {
    const auto given = weights.find(initializer.name());
    if (given == weights.end()) continue;
    const TensorType wanted{dtype_from(initializer.data_type()),
                            {initializer.dims().begin(), initializer.dims().end()}};
    if (type_of(given->second) != wanted) {
      fail("the weight '{}' is {} {}, but its replacement is {} {}", initializer.name(),
           wanted.dtype, wanted.shape, given->second.dtype(), given->second.shape());
    }
  }
}

// Missing data is an error at once, even in a branch that the import could do without.
void map_external_data(const ParsedModel& model) {
  const auto map = [&](const proto::TensorProto& tensor) {
    if (tensor.data_location() == proto::TensorProto::EXTERNAL)
      with_context([&] { return "weight '" + tensor.name() + "'"; },
                   [&] { model.tensors.read(tensor); });
  };
  for (const auto& initializer : model.source->graph().initializer()) {
    if (!model.options.weights.contains(initializer.name())) map(initializer);
  }
  for_each_node(model.source->graph(), [&](const proto::NodeProto& node) {
    for (const auto& attribute : node.attribute()) {
      map(attribute.t());
      std::ranges::for_each(attribute.g().initializer(), map);
    }
  });
}

}  // namespace

ParsedModel::ParsedModel(const SharedBytes& file, const Path& data_folder,
                         ImportOptions import_options)
    : source(parse(file)), tensors(source, data_folder), options(std::move(import_options)) {
  inline_functions(*source, options.custom_operators);
  if (!options.outputs.empty()) cut_at(*source->mutable_graph(), options.outputs);
  check_support(*source, options.custom_operators);
  check_replacements(source->graph(), options.weights);
  map_external_data(*this);
  opset = opset_of(*source, "");
  for_each_node(source->graph(), [&](const proto::NodeProto& node) {
    node_numbers.emplace(&node, std::ssize(node_numbers));
    check_node_count(std::ssize(node_numbers));
  });
}

std::string declarations_of(const proto::ModelProto& model) {
  proto::ModelProto copy;
  *copy.mutable_opset_import() = model.opset_import();
  proto::GraphProto& graph = *copy.mutable_graph();
  *graph.mutable_input() = model.graph().input();
  *graph.mutable_output() = model.graph().output();
  std::set<std::string_view> inputs;
  for (const auto& input : graph.input()) inputs.insert(input.name());
  for (const auto& initializer : model.graph().initializer()) {
    if (!inputs.contains(initializer.name())) continue;
    proto::TensorProto& stub = *graph.add_initializer();
    stub.set_name(initializer.name());
    stub.set_data_type(initializer.data_type());
    *stub.mutable_dims() = initializer.dims();
  }
  return copy.SerializeAsString();
}

}  // namespace onnx

UnsupportedOperators::UnsupportedOperators(std::vector<Use> found)
    : Error(onnx::describe(found)), uses(std::move(found)) {}

}  // namespace upslope
