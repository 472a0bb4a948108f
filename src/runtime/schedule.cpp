#include "runtime/schedule.h"

#include <algorithm>

#include "core/error.h"
#include "core/interrupt.h"
#include "ops/control.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Where a value's declared size is a plain name, binds that name to the tensor's actual size.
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

// A stacked output of a loop that never ran. Its first size is 0, and so is any size that only the
// body could have determined.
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

// Whether the planner computes the node itself once its inputs are known.
bool can_fold(const Node& node) {
  return node.op != nullptr ? node.op->can_fold : std::ranges::all_of(node.body->nodes, can_fold);
}

// For a loop's outputs whose last ones are the stacked pieces of its appends.
Tensors with_stacks_appended(Tensors outputs, std::span<const Append> appends) {
  for (size_t i = appends.size(); i-- > 0; outputs.pop_back()) {
    const Tensor& pieces = outputs.back();
    Tensor& value = outputs[appends[i].output];
    const int64_t axis = wrap_axis("cat", appends[i].axis, pieces.rank() - 1);
    value = cat({value, flatten(movedim(pieces, 0, axis), axis, axis + 1)}, axis);
  }
  return outputs;
}

bool is_sole_owner(const Tensor& tensor) {
  return tensor.shared_impl().use_count() == 1 && tensor.impl().storage.use_count() == 1;
}

}  // namespace

Schedule::Schedule(std::shared_ptr<const Graph> graph, ConstantCache& constants,
                   size_t prelude_nodes)
    : Schedule(std::move(graph), constants, prelude_nodes, /*is_body=*/false) {}

Schedule::Schedule(std::shared_ptr<const Graph> graph, ConstantCache& constants,
                   size_t prelude_nodes, bool is_body)
    : graph_(std::move(graph)), device_(constants.device()) {
  const std::vector<const Node*> converters = find_converters(*graph_);
  cut_into_stages(prelude_nodes, is_body, converters);
  if (!is_body && needs_no_cut()) {
    whole_ = std::make_unique<Segment>(graph_, constants);
    if (prelude_nodes == 0) stages_.clear();
  }
  if (prelude_nodes > 0) prelude_constants_ = std::make_unique<ConstantCache>(cpu_device());
  // The index of the last stage that is handed each value. The graph's outputs outlive all stages.
  std::vector<size_t> last_reader(graph_->values.size(), 0);
  for (size_t index = 0; index < stages_.size(); ++index) {
    for (const Node& node : stages_[index].nodes) {
      for (const ValueId id : node.inputs) {
        if (converters[id] == nullptr || !stages_[index].is_segment) last_reader[id] = index;
      }
    }
  }
  for (const GraphOutput& output : graph_->outputs) last_reader[output.value] = stages_.size();

  for (size_t index = 0; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    if (stage.is_segment) {
      const auto part = std::make_shared<Graph>(extract_segment(stage, last_reader, converters));
      // A prelude seldom meets a length again, and each of its plans holds constants of that size.
      stage.segment =
          stage.nodes.data() < graph_->nodes.data() + prelude_nodes
              ? std::make_unique<Segment>(part, *prelude_constants_, std::vector<OutputPlacement>(),
                                          /*max_plans=*/2)
              : std::make_unique<Segment>(part, constants);
    } else {
      Node node = stage.nodes[0];
      check_input_count(*node.op, node.inputs.size());
      if (node.op == &kLoopOp) stage.appends = separate_appends(node);
      stage.inputs = node.inputs;
      stage.outputs = node.outputs;
      for (const std::shared_ptr<const Graph>& body : {node.body, node.else_body}) {
        if (body) stage.bodies.push_back(Schedule(body, constants, 0, /*is_body=*/true));
      }
      if (node.op == &kLoopOp && stage.bodies[0].needs_no_cut())
        stage.planned_loop = std::make_unique<PlannedLoop>(node, constants);
    }
    for (const ValueId id : stage.inputs) {
      if (last_reader[id] == index) stage.last_reads.push_back(id);
    }
  }
}

// A read_sizes or check node needs no cut if its input follows from constants and other sizes
// within the same segment, since the planner then computes that input.
//
// In a body, a slice that takes its sizes from data is interpreted too. It often starts somewhere
// else on each iteration, and the segment that held it would need a new plan each time.
void Schedule::cut_into_stages(size_t prelude_nodes, bool is_body,
                               const std::vector<const Node*>& converters) {
  const std::span<const Node> nodes = graph_->nodes;
  size_t first = 0;  // the current segment's first node
  const auto end_segment = [&](size_t end) {
    if (end > first)
      stages_.push_back({.nodes = nodes.subspan(first, end - first), .is_segment = true});
  };
  // For each value that the planner can compute: the `first` of the segment where it does.
  std::vector<size_t> planned_in(graph_->values.size(), SIZE_MAX);
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (index == prelude_nodes) {
      end_segment(index);
      first = index;
    }
    const Node& node = nodes[index];
    const bool needs_data = std::ranges::any_of(node.inputs, [&](ValueId id) {
      return planned_in[id] != first && !graph_->values[id].constant.defined();
    });
    const bool slices_by_data = is_body && node.op == &kSliceOp && index == first && index > 0 &&
                                nodes[index - 1].op == &kReadSizesOp && node.inputs.size() == 1 &&
                                converters[node.inputs[0]] == nullptr;
    if (is_control_flow(node) || (reads_values(node) && needs_data) || slices_by_data) {
      end_segment(index);
      stages_.push_back({.nodes = nodes.subspan(index, 1)});
      first = index + 1;
    } else if (!needs_data && can_fold(node)) {
      for (const ValueId id : node.outputs) planned_in[id] = first;
    }
  }
  end_segment(nodes.size());
}

bool Schedule::needs_no_cut() const { return std::ranges::all_of(stages_, &Stage::is_segment); }

// Returns the stage's nodes as a graph of their own, and sets the stage's inputs and outputs.
Graph Schedule::extract_segment(Stage& stage, const std::vector<size_t>& last_reader,
                                const std::vector<const Node*>& converters) const {
  Graph part;
  part.nodes.reserve(stage.nodes.size());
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
    for (ValueId& id : copy.inputs) id = renumber(id, /*is_read=*/true);
    for (ValueId& id : copy.outputs) id = renumber(id, /*is_read=*/false);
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
  return part;
}

Tensors Schedule::run(TensorSpan inputs, DimBindings bindings, const StepObserver* observer,
                      TensorSpan targets, Finish finish) const {
  if (stages_.empty() && whole_) return whole_->run(inputs, bindings, observer, targets, finish);
  Tensors outputs = run_stages(inputs, std::move(bindings), observer, targets);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor& output = outputs[i];
    // Callers size their buffers by what the file declares.
    const auto& [name, id] = graph_->outputs[i];
    const TensorType& declared = graph_->values[id].type;
    if (output.dtype() != declared.dtype || output.rank() != declared.rank()) {
      fail("the file is damaged: '{}' comes out as {} {}, not {} {}", name, output.dtype(),
           output.shape(), declared.dtype, declared.shape);
    }
    if (!targets.empty() && output.shared_impl() == targets[i].shared_impl()) continue;
    output = contiguous(output);
    if (!is_sole_owner(output)) output = clone(output);
  }
  return outputs;
}

void Schedule::trim_workspaces() const {
  if (whole_) whole_->trim_workspaces();
  for (const Stage& stage : stages_) {
    if (stage.segment) stage.segment->trim_workspaces();
    if (stage.planned_loop) stage.planned_loop->trim_workspaces();
    for (const Schedule& body : stage.bodies) body.trim_workspaces();
  }
}

Tensors Schedule::run_stages(TensorSpan inputs, DimBindings bindings, const StepObserver* observer,
                             TensorSpan targets) const {
  std::vector<Tensor> values(graph_->values.size());
  std::vector<Tensor> target_of(targets.empty() ? 0 : values.size());
  for (size_t i = 0; i < targets.size(); ++i) target_of[graph_->outputs[i].value] = targets[i];
  const auto tensor_of = [&](ValueId id) -> const Tensor& {
    return values[id].defined() ? values[id] : graph_->values[id].constant;
  };
  for (size_t i = 0; i < inputs.size(); ++i) values[graph_->inputs[i]] = inputs[i];
  for (const Stage& stage : stages_) {
    Tensors operands;
    for (const ValueId id : stage.inputs) operands.push_back(tensor_of(id));
    for (const ValueId id : stage.last_reads) values[id] = {};
    Tensors places;
    for (size_t i = 0; !targets.empty() && i < stage.outputs.size(); ++i)
      places.push_back(target_of[stage.outputs[i]]);
    Tensors results =
        stage.is_segment
            ? stage.segment->run(operands, bindings, observer, places, Finish::queue)
            : with_context([&] { return stage.nodes[0].describe(); },
                           [&] { return run_node(stage, operands, bindings, observer, places); });
    if (results.size() != stage.outputs.size()) fail("a node has the wrong number of outputs");
    for (size_t i = 0; i < results.size(); ++i) values[stage.outputs[i]] = std::move(results[i]);
  }
  Tensors outputs;
  for (const GraphOutput& output : graph_->outputs) outputs.push_back(tensor_of(output.value));
  return outputs;
}

Tensors Schedule::run_node(const Stage& stage, const Tensors& inputs, DimBindings& bindings,
                           const StepObserver* observer, TensorSpan targets) const {
  const Node& node = stage.nodes[0];
  Tensors outputs;
  if (node.op == &kReadSizesOp) {
    for (const auto& [name, size] : values_of_names(node, inputs[0])) bindings.bind(name, size);
  } else if (node.op == &kCheckOp) {
    run_check(inputs[0], node.attrs);
  } else if (node.op == &kSliceOp) {
    return call(kSliceOp, inputs, node.attrs.bound(bindings));
  } else if (node.op == &kIfOp) {
    const Schedule& branch = stage.bodies[inputs[0].item() != 0 ? 0 : 1];
    outputs = branch.run_stages(std::span(inputs).subspan(1), DimBindings::inside(bindings),
                                observer, targets);
  } else {
    outputs = run_loop(stage, inputs, bindings, observer);
  }
  bind_names(*graph_, node.outputs, outputs, bindings);
  return outputs;
}

// `state` is first the node's inputs: (max iterations, condition, carried..., invariants...). It
// then serves as the body's inputs, with the iteration's number in the first place.
Tensors Schedule::run_loop(const Stage& stage, Tensors state, DimBindings& bindings,
                           const StepObserver* observer) const {
  const Node& node = stage.nodes[0];
  const size_t fed_back = fed_back_count(node);
  std::vector<std::vector<Tensor>> slices(node.outputs.size() - fed_back + stage.appends.size());
  const double max_iterations = state[0].item();
  for (int64_t iteration = 0;
       static_cast<double>(iteration) < max_iterations && state[1].item() != 0; ++iteration) {
    check_interrupt();
    state[0] = tensor<int64_t>({iteration}, {});
    DimBindings local = DimBindings::inside(bindings);
    bind_names(*node.body, node.body->inputs, std::span(state).first(1 + fed_back), local);
    if (iteration == 0 && stage.planned_loop) {
      if (auto outputs = stage.planned_loop->run(state, max_iterations, local, observer))
        return with_stacks_appended(*std::move(outputs), stage.appends);
    }
    const Tensors next = stage.bodies[0].run_stages(state, std::move(local), observer);
    std::copy_n(next.begin(), fed_back, state.begin() + 1);
    // A slice that the body only handed on may still be on the CPU.
    for (size_t i = 0; i < slices.size(); ++i)
      slices[i].push_back(mirror_on(device_, next[fed_back + i]));
  }
  Tensors outputs(state.begin() + 1, state.begin() + 1 + fed_back);
  for (size_t i = stage.appends.size(); i-- > 0; slices.pop_back()) {
    const auto [output, axis] = stage.appends[i];
    slices.back().insert(slices.back().begin(), mirror_on(device_, outputs[output]));
    outputs[output] = cat(slices.back(), axis);
  }
  for (const std::vector<Tensor>& parts : slices) {
    const TensorType& type = graph_->values[node.outputs[outputs.size()]].type;
    outputs.push_back(parts.empty()       ? empty_stack(type, bindings)
                      : parts.size() == 1 ? unsqueeze(parts[0], 0)
                                          : stack(parts));
  }
  return outputs;
}

}  // namespace upslope
