#include <algorithm>

#include "compiler/traced/groups.h"
#include "compiler/traced/passes.h"
#include "ops/fused.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"

namespace upslope {
namespace {

// The node that calling the operator on those values of the graph would make.
Node make_node(const Graph& graph, const std::string& name, const std::vector<ValueId>& inputs,
               const std::vector<ValueId>& outputs, FunctionRef<Tensors(const Tensors&)> call) {
  GraphBuilder builder;
  Tensors operands;
  for (const ValueId id : inputs) operands.push_back(builder.add_input("", graph.values[id].type));
  builder.add_output("", call(operands)[0]);
  Node node = std::move(builder.finish().nodes[0]);
  node.name = name;
  node.inputs = inputs;
  node.outputs = outputs;
  return node;
}

// A group as one call of the fused operator.
class GroupCall {
 public:
  GroupCall(const Graph& graph, const Lifetimes& lifetimes, const NodeGroup& group)
      : graph_(graph), fusion_{.row_axes = group.row_axes, .compute = group.compute} {
    const auto is_outside = [&](size_t node) {
      return !std::ranges::binary_search(group.members, node);
    };
    for (const size_t member : group.members) {
      for (const ValueId id : graph.nodes[member].inputs) {
        if (is_outside(lifetimes.producer(id)) && numbers_.try_emplace(id, inputs_.size()).second)
          inputs_.push_back(id);
      }
    }
    value_count_ = std::ssize(inputs_);
    for (const size_t member : in_step_order(lifetimes, group)) {
      const Node& node = graph.nodes[member];
      if (joins_parts(node)) {
        add_concatenation(node);
        continue;
      }
      add_step(node);
      for (const ValueId id : node.outputs) {
        numbers_[id] = value_count_++;
        if (std::ranges::none_of(lifetimes.readers(id), is_outside)) continue;
        fusion_.outputs.push_back({.values = {numbers_[id]}});
        outputs_.push_back(id);
      }
    }
  }

  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }
  const Fusion& fusion() const { return fusion_; }

 private:
  // A result can overwrite only an input that no later step reads. So those that no step waits for
  // come last, and of them those with the most inputs to choose from first.
  std::vector<size_t> in_step_order(const Lifetimes& lifetimes, const NodeGroup& group) const {
    const auto is_inside = [&](size_t node) {
      return std::ranges::binary_search(group.members, node);
    };
    std::vector<size_t> order = group.members;
    std::ranges::stable_sort(order, {}, [&](size_t member) {
      const Node& node = graph_.nodes[member];
      const bool can_wait = is_elementwise(node) &&
                            std::ranges::none_of(lifetimes.readers(node.outputs[0]), is_inside);
      return can_wait ? std::pair(1, -std::ssize(node.inputs)) : std::pair(0, ptrdiff_t{0});
    });
    return order;
  }

  void add_step(const Node& node) {
    FusedStep step{.dtype = node.attrs.get<DType>("dtype")};
    for (const ValueId id : node.inputs) step.operands.push_back(numbers_.at(id));
    if (node.op == &kReduceOp) {
      const ReduceOptions options = reduce_options(node.attrs);
      step.program = options.load ? options.load : identity_program();
      step.reduction = options.kind;
      step.axes = options.axes;
    } else {
      step.program = node.attrs.get<ProgramPtr>("program");
    }
    fusion_.steps.push_back(std::move(step));
  }

  void add_concatenation(const Node& node) {
    const TensorType& type = graph_.values[node.outputs[0]].type;
    FusedOutput output{.axis = wrap_axis("cat", node.attrs.integer("axis"), type.rank()),
                       .is_stacked = node.op == &kStackOp};
    for (const ValueId id : node.inputs) {
      output.values.push_back(numbers_.at(id));
      if (output.values.back() >= std::ssize(inputs_)) continue;
      fusion_.steps.push_back({identity_program(), {output.values.back()}, type.dtype});
      output.values.back() = value_count_++;
    }
    fusion_.outputs.push_back(std::move(output));
    outputs_.push_back(node.outputs[0]);
  }

  const Graph& graph_;
  Fusion fusion_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::unordered_map<ValueId, int64_t> numbers_;
  int64_t value_count_ = 0;
};

}  // namespace

Graph recognize_stacks(Graph graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (node.op != &kConcatOp || node.inputs.size() < 2) continue;
    Shape shape = graph.values[node.outputs[0]].type.shape;
    const int64_t axis = wrap_axis("cat", node.attrs.integer("axis"), std::ssize(shape));
    if (shape[axis] != std::ssize(node.inputs)) continue;
    shape.erase(axis);
    std::vector<ValueId> parts = node.inputs;
    for (ValueId& id : parts) id = before_reshapes(uses, id);
    if (std::ranges::any_of(parts,
                            [&](ValueId id) { return graph.values[id].type.shape != shape; }))
      continue;
    node = make_node(graph, node.name, parts, node.outputs, [&](const Tensors& inputs) {
      return call(kStackOp, inputs, {{"axis", axis}});
    });
  }
  remove_unused(graph);
  return graph;
}

Graph fuse_node_groups(const Graph& graph, bool is_for_gpu) {
  const Lifetimes lifetimes(graph);
  const std::vector<NodeGroup> groups = find_node_groups(graph, lifetimes, is_for_gpu);
  std::vector<const NodeGroup*> group_of(graph.nodes.size(), nullptr);
  for (const NodeGroup& group : groups) {
    for (const size_t member : group.members) group_of[member] = &group;
  }
  const Uses uses(graph);
  Graph result = graph;
  result.nodes.clear();
  // A view comes in its old place, unless its base is late or its reader is early.
  std::vector<bool> is_made(graph.values.size(), true);
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) is_made[id] = false;
  }
  const auto add = [&](const Node& node, const auto& self) -> void {
    for (const ValueId id : node.inputs) {
      if (!is_made[id]) self(*uses.producer(id), self);
    }
    for (const ValueId id : node.outputs) is_made[id] = true;
    result.nodes.push_back(node);
  };
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const NodeGroup* group = group_of[index];
    if (group == nullptr &&
        (!is_view(node) || (is_made[node.inputs[0]] && !is_made[node.outputs[0]])))
      add(node, add);
    if (group == nullptr || group->position != index) continue;
    const GroupCall whole(graph, lifetimes, *group);
    add(make_node(graph, node.name, whole.inputs(), whole.outputs(),
                  [&](const Tensors& inputs) { return fused(inputs, whole.fusion()); }),
        add);
  }
  for (const GraphOutput& output : graph.outputs) {
    if (!is_made[output.value]) add(*uses.producer(output.value), add);
  }
  remove_unused(result);
  return result;
}

}  // namespace upslope
