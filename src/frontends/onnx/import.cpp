#include "frontends/onnx/import.h"

#include <climits>
#include <queue>
#include <unordered_map>

#include "frontends/onnx/inputs.h"
#include "frontends/onnx/lowerings.h"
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

std::string name_of(const proto::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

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

void check_support(const proto::ModelProto& model) {
  std::map<std::string, std::vector<std::string>> unsupported;
  for (const auto& node : model.graph().node()) {
    const bool is_default = is_default_domain(node.domain());
    if (is_default && lowerings().contains(node.op_type())) continue;
    unsupported[fmt::format("{}{} (opset {})", is_default ? "" : node.domain() + ".",
                            node.op_type(), opset_of(model, node.domain()))]
        .push_back("'" + name_of(node) + "'");
  }
  if (!unsupported.empty()) {
    constexpr size_t kNodesShown = 5;
    std::string list;
    for (const auto& [op, nodes] : unsupported) {
      const size_t shown = std::min(nodes.size(), kNodesShown);
      list += fmt::format("\n  {} at node {}", op, join(std::span(nodes).first(shown)));
      if (nodes.size() > shown) list += fmt::format(" and {} more", nodes.size() - shown);
    }
    fail("the model uses unsupported operators:{}", list);
  }
  const int64_t opset = opset_of(model, "");
  if (opset < kOldestOpset || opset > kNewestOpset) {
    fail("opset {} is not supported, only {} to {}; convert the model with onnx.version_converter",
         opset, kOldestOpset, kNewestOpset);
  }
  if (model.graph().sparse_initializer_size() > 0) fail("sparse weights are not supported");
  if (model.graph().output_size() == 0) fail("the model has no outputs");
}

// The nodes in the file's order, except that each comes after those that it reads.
std::vector<const proto::NodeProto*> sort_nodes(const proto::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < graph.node_size(); ++index) {
    for (const std::string& name : graph.node(index).output()) {
      if (!name.empty()) producers[name] = index;
    }
  }
  std::vector<int> waits_for(graph.node_size(), 0);
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int index = 0; index < graph.node_size(); ++index) {
    for (const std::string& name : graph.node(index).input()) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(index);
      ++waits_for[index];
    }
    if (waits_for[index] == 0) ready.push(index);
  }
  std::vector<const proto::NodeProto*> order;
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    order.push_back(&graph.node(index));
    for (const int reader : readers[index]) {
      if (--waits_for[reader] == 0) ready.push(reader);
    }
  }
  for (int index = 0; index < graph.node_size(); ++index) {
    if (waits_for[index] > 0) fail("node '{}' depends on a cycle", name_of(graph.node(index)));
  }
  return order;
}

class Importer {
 public:
  Importer(const std::shared_ptr<proto::ModelProto>& model, const Path& folder)
      : model_(*model), opset_(opset_of(*model, "")), tensors_(model, folder) {}

  Graph import(const InputShapes& shapes) {
    const proto::GraphProto& graph = model_.graph();
    for (const Value& input : read_inputs(graph, shapes)) {
      define(input.name, {builder_.add_input(input.name, input.type)});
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
      builder_.add_output(output.name(), find(output.name()).data());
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
    const Outputs outputs = lowerings().at(source.op_type())(node);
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
  int64_t opset_;
  TensorReader tensors_;
  GraphBuilder builder_;
  std::unordered_map<std::string, Operand> values_;
  std::unordered_map<std::string, std::string> left_out_;  // an error only if they are used
};

}  // namespace
}  // namespace onnx

Graph import_onnx(const SharedBytes& file, const Path& folder, const InputShapes& shapes) {
  const auto model = onnx::parse(file);
  onnx::check_support(*model);
  return onnx::Importer(model, folder).import(shapes);
}

}  // namespace upslope
