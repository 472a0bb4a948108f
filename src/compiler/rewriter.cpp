#include "compiler/rewriter.h"

#include <algorithm>

#include "core/error.h"
#include "core/interrupt.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {

namespace {

// Views of one weight count once.
size_t weight_bytes_of(const Graph& graph) {
  std::set<const Storage*> seen;
  size_t bytes = 0;
  for (const Value& value : graph.values) {
    const Storage* storage =
        value.constant.defined() ? value.constant.impl().storage.get() : nullptr;
    if (storage != nullptr && seen.insert(storage).second) bytes += storage->bytes();
  }
  return bytes;
}

}  // namespace

Uses::Uses(const Graph& graph) : producers_(graph.values.size()), readers_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) producers_[output] = &node;
    for (const ValueId input : node.inputs) {
      if (readers_[input].empty() || readers_[input].back() != &node) {
        readers_[input].push_back(&node);
      }
    }
  }
  for (const GraphOutput& output : graph.outputs) readers_[output.value].push_back(nullptr);
}

Tensors NewValues::of(const std::vector<ValueId>& values) const {
  Tensors tensors;
  for (const ValueId value : values) tensors.push_back(tensors_[value]);
  return tensors;
}

Graph rewrite(const Graph& graph, Replace replace, FunctionRef<void(NewValues&)> finish) {
  const FoldBudget budget(weight_bytes_of(graph));
  GraphBuilder builder;
  NewValues values(builder, graph.values.size());
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) values[id] = graph.values[id].constant;
  for (const ValueId id : graph.inputs) {
    values[id] = builder.add_input(graph.values[id].name, graph.values[id].type);
  }
  for (const Node& node : graph.nodes) {
    check_interrupt();
    builder.set_node_name(node.name);
    std::optional<Tensors> outputs =
        with_context([&] { return node.describe(); }, [&] { return replace(node, values); });
    if (!outputs) outputs = keep_node(graph, node, values.of(node.inputs));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      values[node.outputs[i]] = (*outputs)[i];
      builder.set_value_name((*outputs)[i], graph.values[node.outputs[i]].name);
    }
  }
  finish(values);
  for (const auto& [name, id] : graph.outputs) builder.add_output(name, values[id]);
  Graph result = builder.finish();
  result.metadata = graph.metadata;
  result.origin = graph.origin;
  return result;
}

bool has_checked_ranks(const Graph& graph) {
  const auto is_known = [&](const Node& node) {
    if (node.op == nullptr) return false;
    if (node.op->shape_rule == nullptr || node.outputs.empty()) return true;
    TensorTypes inputs;
    for (const ValueId id : node.inputs) inputs.push_back(graph.values[id].type);
    return std::ranges::equal(infer_types(*node.op, inputs, node.attrs), node.outputs,
                              [&](const TensorType& type, ValueId id) {
                                return type.rank() == graph.values[id].type.rank();
                              });
  };
  return std::ranges::all_of(graph.nodes, is_known);
}

Tensors keep_node(const Graph& graph, const Node& node, const Tensors& inputs) {
  TensorTypes types;
  for (const ValueId id : node.outputs) types.push_back(graph.values[id].type);
  return GraphBuilder::current().append(node, inputs, types);
}

bool is_identity_view(const Graph& graph, const Node& node) {
  if (node.op == &kPermuteOp) return std::ranges::is_sorted(node.attrs.integers("order"));
  // A slice of the whole shape may still reverse an axis.
  return node.op->view != nullptr && node.op != &kSliceOp &&
         graph.values[node.outputs[0]].type.shape == graph.values[node.inputs[0]].type.shape;
}

ValueId before_reshapes(const Uses& uses, ValueId value) {
  while (uses.producer(value) != nullptr && uses.producer(value)->op == &kReshapeOp)
    value = uses.producer(value)->inputs[0];
  return value;
}

bool have_equal_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

std::optional<double> scalar_in(const Value& value, int64_t rank) {
  if (!value.constant.defined() || value.constant.numel() != 1 || value.type.rank() > rank)
    return std::nullopt;
  return value.constant.item();
}

Tensor by_channel(const Value& operand, const TensorType& output, int64_t channel_axis) {
  if (!operand.constant.defined()) return {};
  const int64_t own_axis = channel_axis - (output.rank() - operand.type.rank());
  for (int64_t axis = 0; axis < operand.type.rank(); ++axis) {
    if (axis != own_axis && operand.type.shape[axis] != 1) return {};
  }
  return expand(flatten(cast(operand.constant, output.dtype)), {output.shape[channel_axis]});
}

bool runs(const Node& node, const ProgramPtr& program) {
  return node.op == &kElementwiseOp && node.attrs.get<ProgramPtr>("program") == program;
}

std::optional<ScalarOp> single_op(const Node& node) {
  if (node.op != &kElementwiseOp) return std::nullopt;
  const ProgramPtr& program = node.attrs.get<ProgramPtr>("program");
  const ScalarOp op = program->instructions().back().op;
  return program == program_of(op) ? std::optional(op) : std::nullopt;
}

}  // namespace upslope
