#include "graph/builder.h"

#include <algorithm>
#include <atomic>

#include "core/dtype.h"
#include "core/error.h"
#include "core/limits.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Graph trace_composite(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  check_input_count(op, inputs.size());
  GraphBuilder builder;
  Tensors parameters;
  for (const Tensor& input : inputs) {
    parameters.push_back(builder.add_input("", type_of(input)));
    parameters.back().impl().is_number = input.impl().is_number;
  }
  for (const Tensor& output : op.body(parameters, attrs)) builder.add_output("", output);
  return builder.finish();
}

// The tensor's shape with each broadcast axis, whose stride is 0, cut to 1.
Shape unbroadcast_shape(const Layout& layout) {
  Shape shape = to_shape(layout.sizes);
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0 && layout.sizes[axis] > 1) shape[axis] = 1;
  }
  return shape;
}

}  // namespace

uint64_t new_trace() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

GraphBuilder::GraphBuilder(bool can_capture)
    : trace_(new_trace()), can_capture_(can_capture), outer_(tracer()), scope_(this) {}

GraphBuilder& GraphBuilder::current() {
  auto* builder = dynamic_cast<GraphBuilder*>(tracer());
  if (builder == nullptr) fail("no graph is being built");
  return *builder;
}

Tensor GraphBuilder::known_value(const Tensor& tensor) {
  auto* builder = dynamic_cast<GraphBuilder*>(tracer());
  while (builder != nullptr && builder->trace_ != tensor.impl().trace)
    builder = dynamic_cast<GraphBuilder*>(builder->outer_);
  if (builder == nullptr) return tensor;
  const Tensor constant = builder->constant_behind(tensor.impl().value, /*steps=*/4);
  return constant.defined() && !is_traced(constant) ? constant : tensor;
}

Tensor GraphBuilder::constant_behind(ValueId id, int steps) const {
  if (graph_.values[id].constant.defined() || steps == 0) return graph_.values[id].constant;
  const auto node = std::find_if(graph_.nodes.rbegin(), graph_.nodes.rend(), [&](const Node& each) {
    return each.outputs.size() == 1 && each.outputs[0] == id;
  });
  if (node == graph_.nodes.rend() || node->inputs.size() != 1 || node->attrs.has_named_sizes() ||
      (node->op->view == nullptr && node->op != &kElementwiseOp))
    return {};
  const auto index = graph_.nodes.rend() - node - 1;  // a call over the FoldBudget adds a node
  const Tensor source = constant_behind(node->inputs[0], steps - 1);
  if (!source.defined() || is_traced(source)) return {};
  return call_one(*graph_.nodes[index].op, {source}, Attrs(graph_.nodes[index].attrs));
}

// The outermost builder counts, so the names are unique in a model and the same in every compile.
Dim GraphBuilder::new_size() {
  return outer_ != nullptr ? outer_->new_size() : Dim::named(fmt::format("?{}", ++new_size_count_));
}

Tensor GraphBuilder::add_value(Value value) {
  check_rank(value.type.shape.size());
  if (is_static(value.type.shape))
    check_sizes(to_sizes(value.type.shape), item_size(value.type.dtype));
  graph_.values.push_back(std::move(value));
  return traced_tensor(graph_.values.back().type, trace_,
                       static_cast<ValueId>(graph_.values.size() - 1));
}

Tensor GraphBuilder::add_input(const std::string& name, const TensorType& type) {
  Tensor input = add_value({.name = name, .type = type});
  graph_.inputs.push_back(input.impl().value);
  return input;
}

void GraphBuilder::add_output(const std::string& name, const Tensor& tensor) {
  graph_.outputs.push_back({name, value_of(tensor)});
}

// A broadcast constant is stored without its repeats, and expanded by a node.
Tensor GraphBuilder::add_constant(const Tensor& tensor) {
  const Shape stored = unbroadcast_shape(layout_of(tensor));
  if (stored == tensor.shape()) return add_value({.type = type_of(tensor), .constant = tensor});
  return expand(add_constant(crop(tensor, Shape(tensor.rank(), 0), stored)), tensor.shape());
}

void GraphBuilder::set_value_name(const Tensor& tensor, const std::string& name) {
  if (tensor.impl().trace != trace_) return;
  std::string& current = graph_.values[tensor.impl().value].name;
  if (current.empty()) current = name;
}

ValueId GraphBuilder::value_of(const Tensor& tensor) {
  if (is_traced(tensor)) {
    if (tensor.impl().trace == trace_) return tensor.impl().value;
    if (!can_capture_) fail("a tensor of another graph is used in this one");
    const auto [entry, is_new] =
        captured_ids_.try_emplace({tensor.impl().trace, tensor.impl().value});
    if (is_new) {
      captured_.push_back(tensor);
      entry->second = add_input("", type_of(tensor)).impl().value;
    }
    return entry->second;
  }
  const auto known = constants_.find(tensor.shared_impl());
  if (known != constants_.end()) return known->second;
  const ValueId id = add_constant(tensor).impl().value;
  return constants_[tensor.shared_impl()] = id;
}

Tensors GraphBuilder::record(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  // Such an operator is a view only in eager code.
  if (op.view != nullptr && op.body != nullptr) return op.body(inputs, attrs);
  Node node{.op_name = std::string(op.name), .op = &op, .attrs = attrs, .name = node_name_};
  TensorTypes output_types;
  if (op.shape_rule != nullptr) {
    TensorTypes input_types;
    for (const Tensor& input : inputs) input_types.push_back(type_of(input));
    output_types = infer_types(op, input_types, attrs);
  }
  if (op.body != nullptr) {
    node.body = std::make_shared<Graph>(trace_composite(op, inputs, attrs));
    for (size_t i = output_types.size(); i < node.body->outputs.size(); ++i) {
      output_types.push_back(node.body->values[node.body->outputs[i].value].type);
    }
  }
  return append(std::move(node), inputs, output_types);
}

Tensors GraphBuilder::append(Node node, TensorSpan inputs,
                             std::span<const TensorType> output_types) {
  check_node_count(std::ssize(graph_.nodes) + 1);
  node.inputs.clear();
  node.outputs.clear();
  for (const Tensor& input : inputs) node.inputs.push_back(value_of(input));
  Tensors outputs;
  for (const TensorType& type : output_types) {
    outputs.push_back(add_value({.type = type}));
    node.outputs.push_back(outputs.back().impl().value);
  }
  graph_.nodes.push_back(std::move(node));
  return outputs;
}

Graph GraphBuilder::finish() {
  remove_unused(graph_);
  return std::move(graph_);
}

}  // namespace upslope
