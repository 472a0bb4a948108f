#include "runtime/schedule.h"

#include <algorithm>

#include "core/error.h"
#include "core/interrupt.h"
#include "ops/control.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Gives the sizes that are plain names their values in these tensors.
void bind_names(const Graph& graph, std::span<const ValueId> ids, TensorSpan tensors,
                DimBindings& bindings) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Shape& declared = graph.values[ids[i]].type.shape;
    for (int64_t axis = 0; axis < std::min(std::ssize(declared), tensors[i].rank()); ++axis) {
      if (parts_of(declared[axis]).op == DimOp::name)
        bindings.bind(declared[axis], tensors[i].dim(axis));
    }
  }
}

// Of a loop that never ran: sizes that only its body could have told are 0.
Tensor empty_stack(const TensorType& type, DimBindings& bindings) {
  Ints sizes;
  for (const Dim size : bindings.apply(type.shape))
    sizes.push_back(size.is_number() && !sizes.empty() ? std::max<int64_t>(size.number(), 0) : 0);
  return empty(sizes, type.dtype);
}

// For each value, its node if that reads only constants, as the cast of a float16 weight does.
// Every segment that reads such a value gets its own copy of the node, and so sees a constant
// rather than an input. The ConstantCache computes it once for all of them.
std::vector<const Node*> find_converters(const Graph& graph) {
  std::vector<const Node*> converters(graph.values.size(), nullptr);
  const auto is_constant = [&](ValueId id) { return graph.values[id].constant.defined(); };
  for (const Node& node : graph.nodes) {
    if (node.op != nullptr && node.op->can_fold && node.outputs.size() == 1 &&
        !node.attrs.has_named_sizes() && std::ranges::all_of(node.inputs, is_constant)) {
      converters[node.outputs[0]] = &node;
    }
  }
  return converters;
}

}  // namespace

Schedule::Schedule(std::shared_ptr<const Graph> graph, ConstantCache& constants)
    : graph_(std::move(graph)) {
  cut();
  if (stages_.size() == 1) {
    stages_[0].segment = std::make_unique<Segment>(graph_, constants);
    return;
  }
  const std::vector<const Node*> converters = find_converters(*graph_);
  std::vector<size_t> last_reader(graph_->values.size(), 0);
  for (size_t index = 0; index < stages_.size(); ++index) {
    for (const Node& node : stages_[index].nodes) {
      for (const ValueId id : node.inputs) {
        if (converters[id] == nullptr || !stages_[index].is_segment) last_reader[id] = index;
      }
    }
  }
  for (const auto& [name, id] : graph_->outputs) {
    if (converters[id] == nullptr) last_reader[id] = stages_.size() - 1;
  }

  for (size_t index = 0; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    if (stage.is_segment) {
      stage.segment = std::make_unique<Segment>(
          std::make_shared<Graph>(extract(stage, last_reader, converters)), constants);
    } else {
      const Node& node = stage.nodes[0];
      check_input_count(*node.op, node.inputs.size());
      stage.inputs = node.inputs;
      stage.outputs = node.outputs;
      if (node.op == &kLoopOp) stage.body = std::make_unique<Schedule>(node.body, constants);
    }
    for (const ValueId id : stage.inputs) {
      if (last_reader[id] == index) stage.last_reads.push_back(id);
    }
  }
}

// Sizes that follow from constants and other sizes need no cut: a plan works them out.
void Schedule::cut() {
  const std::span<const Node> nodes = graph_->nodes;
  std::vector<size_t> planned_in(graph_->values.size(), SIZE_MAX);  // by the segment's first node
  size_t first = 0;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    const bool needs_data = std::ranges::any_of(node.inputs, [&](ValueId id) {
      return planned_in[id] != first && !graph_->values[id].constant.defined();
    });
    if (node.op == &kLoopOp || (node.op == &kReadSizesOp && needs_data)) {
      if (index > first) stages_.push_back({nodes.subspan(first, index - first), true});
      stages_.push_back({nodes.subspan(index, 1), false});
      first = index + 1;
    } else if (!needs_data && (node.op == nullptr || node.op->can_fold)) {
      for (const ValueId id : node.outputs) planned_in[id] = first;
    }
  }
  stages_.push_back({nodes.subspan(first), true});
}

// The stage's nodes as a graph of their own. Sets its inputs and outputs.
Graph Schedule::extract(Stage& stage, const std::vector<size_t>& last_reader,
                        const std::vector<const Node*>& converters) const {
  Graph part;
  std::unordered_map<ValueId, ValueId> new_ids;
  const auto renumber = [&](ValueId id, bool is_read) {
    const auto [entry, is_new] = new_ids.try_emplace(id, part.values.size());
    if (!is_new) return entry->second;
    part.values.push_back(graph_->values[id]);
    if (is_read && !part.values.back().constant.defined()) {
      stage.inputs.push_back(id);
      part.inputs.push_back(entry->second);
    }
    return entry->second;
  };
  const auto add_node = [&](const Node& node) {
    Node& copy = part.nodes.emplace_back(node);
    for (ValueId& id : copy.inputs) id = renumber(id, true);
    for (ValueId& id : copy.outputs) id = renumber(id, false);
  };
  const auto add_converter = [&](ValueId id) {
    if (converters[id] != nullptr && !new_ids.contains(id)) add_node(*converters[id]);
  };
  const auto index = static_cast<size_t>(&stage - stages_.data());
  for (const Node& node : stage.nodes) {
    std::ranges::for_each(node.inputs, add_converter);
    if (node.outputs.empty() || converters[node.outputs[0]] == nullptr) add_node(node);
    for (const ValueId id : node.outputs) {
      if (last_reader[id] <= index) continue;
      add_converter(id);
      stage.outputs.push_back(id);
      part.outputs.push_back({node.name, new_ids[id]});
    }
  }
  if (index + 1 < stages_.size()) return part;
  for (const auto& [name, id] : graph_->outputs) {
    add_converter(id);
    part.outputs.push_back({name, renumber(id, true)});
  }
  return part;
}

Tensors Schedule::run(TensorSpan inputs, DimBindings bindings, const StepObserver* observer) const {
  if (const Segment* segment = whole()) return segment->run(inputs, bindings, observer);
  std::vector<Tensor> values(graph_->values.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph_->inputs[i]] = inputs[i];
  Tensors results;
  for (const Stage& stage : stages_) {
    Tensors operands;
    for (const ValueId id : stage.inputs) {
      operands.push_back(values[id].defined() ? values[id] : graph_->values[id].constant);
    }
    for (const ValueId id : stage.last_reads) values[id] = {};
    results = stage.is_segment
                  ? stage.segment->run(operands, bindings, observer)
                  : with_context([&] { return stage.nodes[0].describe(); },
                                 [&] { return run_node(stage, operands, bindings, observer); });
    if (results.size() < stage.outputs.size()) fail("a node has the wrong number of outputs");
    for (size_t i = 0; i < stage.outputs.size(); ++i) values[stage.outputs[i]] = results[i];
  }
  return results;
}

void Schedule::trim_workspaces() const {
  for (const Stage& stage : stages_) {
    if (stage.segment) stage.segment->trim_workspaces();
    if (stage.body) stage.body->trim_workspaces();
  }
}

Tensors Schedule::run_node(const Stage& stage, const Tensors& inputs, DimBindings& bindings,
                           const StepObserver* observer) const {
  const Node& node = stage.nodes[0];
  if (node.op == &kReadSizesOp) {
    for (const auto& [name, size] : values_of_names(node, inputs[0])) bindings.bind(name, size);
    return {};
  }
  const auto passed_on =
      static_cast<size_t>(node.attrs.integer("carried")) + 1;  // with the condition
  if (passed_on == 0 || passed_on >= inputs.size() || passed_on > node.outputs.size()) {
    fail("the loop carries more values than it has");
  }
  Tensors state = inputs;
  std::vector<std::vector<Tensor>> slices(node.outputs.size() - passed_on);
  const double most = inputs[0].item();
  for (int64_t iteration = 0; static_cast<double>(iteration) < most && state[1].item() != 0;
       ++iteration) {
    check_interrupt();
    state[0] = tensor<int64_t>({iteration}, {});
    DimBindings local = DimBindings::inside(bindings);
    bind_names(*node.body, node.body->inputs, std::span(state).first(1 + passed_on), local);
    const Tensors next = stage.body->run(state, std::move(local), observer);
    std::copy_n(next.begin(), passed_on, state.begin() + 1);
    for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(next[passed_on + i]);
  }
  Tensors outputs(state.begin() + 1, state.begin() + 1 + passed_on);
  for (const std::vector<Tensor>& parts : slices) {
    const TensorType& type = graph_->values[node.outputs[outputs.size()]].type;
    outputs.push_back(parts.empty()       ? empty_stack(type, bindings)
                      : parts.size() == 1 ? unsqueeze(parts[0], 0)
                                          : stack(parts));
  }
  bind_names(*graph_, node.outputs, outputs, bindings);
  return outputs;
}

}  // namespace upslope
