// The Recorder's part that ends a trace: the backward pass, the finished graph, and what is
// computed when no compiled call will be.
#include <algorithm>
#include <cmath>

#include "compiler/traced.h"
#include "jit/compiled_graph.h"
#include "jit/recorder.h"
#include "ops/elementwise/elementwise.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope::jit {

void Recorder::begin_backward() {
  std::map<const Memory*, ForwardState> states;
  for (Memory& memory : memory_.memories()) {
    if (memory.input || !memory.storage.expired())
      states[&memory] = {forward_value(memory), memory.writes};
  }
  forward_memories_ = std::move(states);
}

Tensor Recorder::add_gradient(const Tensor& result, size_t index) {
  const Shape shape = shape_of(result);
  const JitScope unseen(nullptr);
  const Layout& layout = layout_of(result);
  const Tensor example = expand(zeros({}, layout.dtype), to_shape(layout.sizes));
  return add_pending(dense_like(layout), device_of(result),
                     add_feed(backward, {Feed::Kind::gradient, index}, example, shape));
}

Tensor Recorder::pass_through(const Op& op, const Tensor& tensor) {
  const Tensor value = value_of(tensor);
  const BuildingScope building(builder_);
  return add_pending(dense_like(tensor.impl().layout), device_of(tensor),
                     builder_.record(op, {&value, 1}, {})[0]);
}

Tensor Recorder::forward_value(Memory& memory) {
  if (forward_memories_) {
    const auto found = forward_memories_->find(&memory);
    if (found != forward_memories_->end()) return found->second.value;
  }
  return memory.content == Memory::Content::pending ? memory.whole().value : Tensor();
}

std::vector<Memory*> Recorder::live_memory() {
  std::vector<Memory*> found;
  for (Memory& memory : memory_.memories()) {
    const bool is_of_forward = !forward_memories_ || forward_memories_->contains(&memory);
    if (is_of_forward && !memory.input && !memory.storage.expired()) found.push_back(&memory);
  }
  return found;
}

bool Recorder::has_live_memory() {
  return std::ranges::any_of(memory_.memories(), [](const Memory& memory) {
    return !memory.input && !memory.storage.expired();
  });
}

bool Recorder::spoil_leaks_of_backward() {
  bool has_leaked = false;
  const JitScope unseen(nullptr);
  for (const Memory& memory : memory_.memories()) {
    if (memory.input || memory.storage.expired() || memory.content != Memory::Content::pending ||
        !forward_memories_ || forward_memories_->contains(&memory)) {
      continue;
    }
    overwrite(tensor_over(memory), NAN);  // whoever holds it must not take it for a gradient
    has_leaked = true;
  }
  return has_leaked;
}

bool Recorder::has_backward_written_forward_memory() {
  return forward_memories_ && std::ranges::any_of(*forward_memories_, [](const auto& entry) {
           return entry.first->content == Memory::Content::pending &&
                  entry.first->writes != entry.second.writes;
         });
}

Graph Recorder::graph_of(TensorSpan outputs) {
  std::vector<ValueId> ids;
  {
    const BuildingScope building(builder_);
    for (const Tensor& output : outputs) ids.push_back(builder_.value_of(output));
  }
  Graph graph = builder_.graph();
  for (const ValueId id : ids) graph.outputs.push_back({"", id});
  graph.inputs = forward.feed_ids;
  graph.inputs.insert(graph.inputs.end(), backward.feed_ids.begin(), backward.feed_ids.end());
  remove_unused(graph);
  return graph;
}

Tensors Recorder::feed_values(bool takes_draws) {
  Tensors values = forward.feed_values;
  for (size_t i = 0; takes_draws && i < values.size(); ++i) {
    if (forward.feeds[i].kind == Feed::Kind::draws)
      values[i] = to_tensor(take_draws(sizes.example_of(forward.draws)));
  }
  return values;
}

void Recorder::flush(bool commits) {
  if (std::exchange(is_flushed, true)) return;
  const JitScope unseen(nullptr);
  const GradMode unrecorded(false);
  Tensors targets;
  Tensors values;
  for (Memory* memory : live_memory()) {
    if (!forward_value(*memory).defined()) continue;
    targets.push_back(tensor_over(*memory));
    values.push_back(forward_value(*memory));
  }
  const size_t pending = targets.size();
  for (size_t i = 0; commits && i < inputs.size(); ++i) {
    if (!signature.inputs[i].is_written) continue;
    targets.push_back(inputs[i].elements);
    values.push_back(forward_value(*inputs[i].region->memory));
  }
  if (commits) values.append(forward.checks.begin(), forward.checks.end());
  Tensors feeds = feed_values(commits);
  feeds.resize(feeds.size() + backward.feeds.size());
  DimBindings bindings = sizes.examples();
  try {
    // The pending tensors become further inputs, so that the results are computed into them.
    Graph graph = simplify_traced(graph_of(values), /*is_joint=*/false);
    std::vector<OutputPlacement> placements(values.size());
    for (size_t i = 0; i < pending; ++i) {
      placements[i].input = graph.inputs.size();
      graph.inputs.push_back(static_cast<ValueId>(graph.values.size()));
      graph.values.push_back({.type = type_of(targets[i])});
      feeds.push_back(targets[i]);
    }
    const CompiledGraph compiled(std::exchange(graph, {}), std::move(placements), *device);
    const Tensors results = compiled.run(feeds, bindings);
    for (size_t i = pending; i < targets.size(); ++i) overwrite(targets[i], results[i]);
  } catch (const std::exception&) {
    abandon();
    throw;
  }
}

void Recorder::undo_replayed() {
  for (; !replayed.empty(); replayed.pop_back()) replayed.back().undo();
}

void Recorder::abandon() {
  const JitScope unseen(nullptr);
  undo_replayed();
  restore_inputs();
  for (Memory* memory : live_memory()) {
    if (!forward_value(*memory).defined()) continue;
    overwrite(tensor_over(*memory), memory->last_constant.defined() ? memory->last_constant : NAN);
  }
}

}  // namespace upslope::jit
