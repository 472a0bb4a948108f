#include "frontends/onnx/import/scope.h"

#include <unordered_set>

#include "core/dtype.h"
#include "core/specialization.h"
#include "frontends/onnx/import/functions.h"
#include "frontends/onnx/import/topology.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope::onnx {

namespace {

// A list of sizes, axes or bounds must have a known length. Exporters cut one entry from a tensor
// by x[i:i + 1], whose length then seems to depend on data. This takes it to be 1, which the run
// checks. Returns false if the open size is not such a length.
bool assume_single_entries(Outputs& inputs, const OpenSize& error) {
  bool has_changed = false;
  for (Operand& input : inputs) {
    const Tensor list = input.tensor;
    if (!list.defined() || list.rank() != 1 || !is_integer(list.dtype())) continue;
    if (list.dim(0) != error.size || follows_from_inputs(error.size)) continue;
    DimBindings ones;
    for (const Dim name : names_in(error.size)) ones.bind(name, 1);
    const Dim length = ones.apply(error.size);
    check(eq(size_tensor(error.size), size_tensor(length)),
          "the length of a list of sizes depends on data, which is not supported");
    input = {reshape(list, {max(length, 0)})};
    has_changed = true;
  }
  return has_changed;
}

}  // namespace

// A small constant stays a tensor with data, so that operators on it run at once: shapes and
// attributes may depend on the result. A weight becomes a constant of the graph, for the compiler
// to fold.
void Scope::define(const std::string& name, Operand value) {
  constexpr int64_t kSmallConstant = 64;
  if (value.tensor.defined()) {
    if (!is_traced(value.tensor) && is_floating(value.tensor.dtype()) &&
        value.tensor.numel() > kSmallConstant) {
      value.tensor = builder_.add_constant(value.tensor);
    }
    value.tensor = with_short_sizes(value.tensor);
    builder_.set_value_name(value.tensor, name);
  }
  if (!values_.emplace(name, std::move(value)).second) fail("'{}' is defined twice", name);
}

Outputs Scope::lower(const proto::GraphProto& graph) {
  std::unordered_set<std::string> given;
  for (const auto& [name, value] : values_) given.insert(name);
  for (const auto& initializer : graph.initializer()) {
    if (given.contains(initializer.name())) continue;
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

// The expression for a size can double in length with each layer, so replace a long one by a new
// named size.
Tensor Scope::with_short_sizes(const Tensor& tensor) {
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

Outputs Scope::lower_subgraph(const proto::GraphProto& graph, const Outputs& inputs,
                              TensorSpan iterations) const {
  if (std::ssize(inputs) != graph.input_size()) {
    fail("its subgraph takes {} input(s), not {}", graph.input_size(), inputs.size());
  }
  Scope inner(state_, this, iterations);
  for (int i = 0; i < graph.input_size(); ++i) {
    // ONNX Runtime gives a loop's counter and condition the shape [1] if its body declares that.
    const Tensor& given = inputs[i].tensor;
    const bool is_list = i < 2 && given.defined() && !is_floating(given.dtype()) &&
                         given.rank() == 0 &&
                         graph.input(i).type().tensor_type().shape().dim_size() == 1;
    inner.define(graph.input(i).name(), is_list ? Operand{unsqueeze(given, 0)} : inputs[i]);
  }
  return inner.lower(graph);
}

const Operand& Scope::find(const std::string& name) const {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (const auto found = unsupported_outputs_.find(name); found != unsupported_outputs_.end()) {
    fail("'{}' is {}, which is not supported", name, found->second);
  }
  if (outer_ != nullptr) return outer_->find(name);
  fail("the tensor '{}' is not an input, a weight or any node's output", name);
}

Outputs Scope::outputs_of(const proto::NodeProto& source, Outputs inputs) {
  const std::string op = full_name(source.domain(), source.op_type());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if ((!inputs[i].sequence && !inputs[i].is_absent) || takes_container(op, i)) continue;
    if (op == "Identity") return inputs;
    fail("input {} must be a tensor, but is {}", i,
         inputs[i].sequence ? "a sequence" : "an empty optional");
  }
  builder_.set_node_name(name_of(source));
  state_.chooser.set_node(state_.node_numbers.at(&source));
  const auto lower_graph = std::bind_front(&Scope::lower_subgraph, this);
  const Node node(source, state_.opset, std::move(inputs), state_.tensors, lower_graph, iterations_,
                  &state_.chooser);
  const auto custom = state_.custom.find(op);
  Outputs outputs = custom == state_.custom.end() ? lowerings().at(op)(node)
                                                  : lower_custom(node, source, *custom, builder_);
  node.refuse_unread_attributes();
  return outputs;
}

void Scope::lower(const proto::NodeProto& source) {
  check_interrupt();
  if (--state_.lowerings_left < 0)
    fail(
        "too many nested loops or branches change their sizes, so importing them would exceed the "
        "limit of "
        "16 passes over each node on average; flatten some, or keep the sizes fixed");
  Outputs inputs;
  for (const std::string& name : source.input())
    inputs.push_back(name.empty() ? Operand{} : find(name));
  Outputs outputs;
  for (bool is_done = false; !is_done;) {
    try {
      outputs = outputs_of(source, inputs);
      is_done = true;
    } catch (const OpenSize& error) {
      if (!assume_single_entries(inputs, error)) throw;
    }
  }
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

}  // namespace upslope::onnx
