// The ONNX importer. It parses the file, inlines local functions, and checks that every operator is
// supported. Then it calls each node's lowering (onnx/lower) in topological order. A lowering calls
// ordinary operators, which the GraphBuilder records.
#include "frontends/onnx/import/import.h"

#include <algorithm>
#include <climits>
#include <unordered_map>

#include "core/limits.h"
#include "frontends/onnx/import/functions.h"
#include "frontends/onnx/import/inputs.h"
#include "frontends/onnx/import/topology.h"
#include "frontends/onnx/lower/lowerings.h"
#include "graph/builder.h"
#include "io/file_kind.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/dispatch/fold_budget.h"
#include "upslope/ops.h"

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

int64_t count_nodes(const proto::GraphProto& graph) {
  int64_t count = 0;
  for_each_node(graph, [&](const proto::NodeProto&) { check_node_count(++count); });
  return count;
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

// What the file says about itself, and its own names for the sizes of its inputs and outputs.
Metadata origin_of(const proto::ModelProto& model) {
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
  return origin;
}

// The state that all the scopes of one import have in common.
struct ImportState {
  int64_t opset;
  TensorReader tensors;
  const CustomOperators& custom;
  // Bounds the work. A loop's body is lowered again when the sizes of its state change, and nested
  // loops multiply the repeats.
  int64_t lowerings_left;
};

// Lowers one graph, and holds its tensors by name. The scope of a loop body or a branch also sees
// the names in the scopes that enclose it.
class Scope {
 public:
  explicit Scope(ImportState& state, const Scope* outer = nullptr, TensorSpan iterations = {})
      : state_(state), outer_(outer), iterations_(iterations) {}

  // Call define() for each of the graph's inputs first.
  Outputs lower(const proto::GraphProto& graph) {
    for (const auto& initializer : graph.initializer()) {
      with_context([&] { return "weight '" + initializer.name() + "'"; },
                   [&] {
                     define(initializer.name(),
                            {.tensor = state_.tensors.read(initializer),
                             .narrow_type = narrow_type_of(initializer.data_type())});
                   });
    }
    for (const proto::NodeProto* node : sort_nodes(graph)) {
      with_context([&] { return fmt::format("node '{}' ({})", name_of(*node), node->op_type()); },
                   [&] { lower(*node); });
    }
    Outputs outputs;
    for (const auto& output : graph.output()) outputs.push_back(find(output.name()));
    return outputs;
  }

  // Binds a name. A small constant stays a tensor with data, so that operators on it run at once:
  // shapes and attributes may depend on the result. A weight becomes a constant of the graph, for
  // the compiler to fold.
  void define(const std::string& name, Operand value) {
    constexpr int64_t kSmallConstant = 64;
    if (!is_traced(value.tensor) && is_floating(value.tensor.dtype()) &&
        value.tensor.numel() > kSmallConstant) {
      value.tensor = builder_.add_constant(value.tensor);
    }
    value.tensor = with_short_sizes(value.tensor);
    builder_.set_value_name(value.tensor, name);
    if (!values_.emplace(name, std::move(value)).second) fail("'{}' is defined twice", name);
  }

 private:
  // The expression for a size can double in length with each layer, so replace a long one by a new
  // named size.
  Tensor with_short_sizes(const Tensor& tensor) {
    constexpr int64_t kMaxComplexity = 80;
    Shape shape = tensor.shape();
    for (Dim& size : shape) {
      if (complexity_of(size) <= kMaxComplexity) continue;
      const auto [entry, is_new] = short_sizes_.try_emplace(DimCode::of(size));
      if (is_new) entry->second = read_sizes(sizes_tensor({size}))[0];
      size = entry->second;
    }
    return shape == tensor.shape() ? tensor : reshape(tensor, shape);
  }

  Outputs lower_subgraph(const proto::GraphProto& graph, const Outputs& inputs,
                         TensorSpan iterations) const {
    if (std::ssize(inputs) != graph.input_size()) {
      fail("its subgraph takes {} input(s), not {}", graph.input_size(), inputs.size());
    }
    Scope inner(state_, this, iterations);
    for (int i = 0; i < graph.input_size(); ++i) inner.define(graph.input(i).name(), inputs[i]);
    return inner.lower(graph);
  }

  const Operand& find(const std::string& name) const {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (const auto found = unsupported_outputs_.find(name); found != unsupported_outputs_.end()) {
      fail("'{}' is {}, which is not supported", name, found->second);
    }
    if (outer_ != nullptr) return outer_->find(name);
    fail("the tensor '{}' is not an input, a weight or any node's output", name);
  }

  void lower(const proto::NodeProto& source) {
    check_interrupt();
    if (--state_.lowerings_left < 0)
      fail(
          "too many nested loops change their sizes, so importing them would exceed the limit of "
          "16 passes over each node on average; flatten some, or keep the sizes fixed");
    std::vector<Operand> inputs;
    for (const std::string& name : source.input()) {
      inputs.push_back(name.empty() ? Operand{} : find(name));
    }
    builder_.set_node_name(name_of(source));
    const auto lower_graph = std::bind_front(&Scope::lower_subgraph, this);
    const Node node(source, state_.opset, std::move(inputs), state_.tensors, lower_graph,
                    iterations_);
    const std::string op = full_name(source.domain(), source.op_type());
    const auto custom = state_.custom.find(op);
    const Outputs outputs = custom == state_.custom.end()
                                ? lowerings().at(op)(node)
                                : lower_custom(node, source, *custom, builder_);
    node.refuse_unread_attributes();
    for (int index = 0; index < source.output_size(); ++index) {
      const std::string& name = source.output(index);
      if (index >= std::ssize(outputs)) {
        unsupported_outputs_[name] =
            fmt::format("output {} of the {} node '{}'", index, source.op_type(), name_of(source));
      } else if (!name.empty()) {
        define(name, outputs[index]);
      }
    }
  }

  ImportState& state_;
  const Scope* outer_;
  TensorSpan iterations_;
  GraphBuilder& builder_ = GraphBuilder::current();
  std::unordered_map<int64_t, Dim> short_sizes_;
  std::unordered_map<std::string, Operand> values_;
  // Node outputs that their lowering does not produce. Using one is an error.
  std::unordered_map<std::string, std::string> unsupported_outputs_;
};

Graph import_model(const std::shared_ptr<proto::ModelProto>& model, const Path& folder,
                   const ImportOptions& options) {
  const proto::GraphProto& graph = model->graph();
  ImportState state{.opset = opset_of(*model, ""),
                    .tensors = TensorReader(model, folder),
                    .custom = options.custom_operators,
                    .lowerings_left = 10'000 + 16 * count_nodes(graph)};
  const FoldBudget budget(0);  // weights are left for the compiler
  GraphBuilder builder;
  Scope scope(state);
  for (const Value& input : read_inputs(graph, options.shapes)) {
    const auto declared = std::ranges::find(graph.input(), input.name, &proto::ValueInfoProto::name);
    scope.define(input.name,
                 {.tensor = options.adapt_input ? options.adapt_input(builder, input)
                                                : builder.add_input(input.name, input.type),
                  .narrow_type = narrow_type_of(declared->type().tensor_type().elem_type())});
  }
  const Outputs outputs = scope.lower(graph);
  for (int i = 0; i < graph.output_size(); ++i) {
    const std::string& name = graph.output(i).name();
    const Tensor value = outputs[i].data();
    builder.add_output(name, options.adapt_output
                                 ? options.adapt_output(name, alias_of(graph, name), value)
                                 : value);
  }
  Graph result = builder.finish();
  for (const auto& entry : model->metadata_props()) result.metadata[entry.key()] = entry.value();
  result.origin = origin_of(*model);
  return result;
}

}  // namespace
}  // namespace onnx

UnsupportedOperators::UnsupportedOperators(std::vector<Use> found)
    : Error(onnx::describe(found)), uses(std::move(found)) {}

Graph import_onnx(const SharedBytes& file, const Path& folder, const ImportOptions& options) {
  const auto model = onnx::parse(file);
  onnx::inline_functions(*model, options.custom_operators);
  if (!options.outputs.empty()) onnx::cut_at(*model->mutable_graph(), options.outputs);
  onnx::check_support(*model, options.custom_operators);
  return onnx::import_model(model, folder, options);
}

}  // namespace upslope
