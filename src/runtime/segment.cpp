#include "runtime/segment.h"

#include <algorithm>

#include "ops/overlap.h"
#include "upslope/ops.h"

namespace upslope {

Segment::Segment(std::shared_ptr<const Graph> graph, ConstantCache& constants,
                 std::vector<OutputPlacement> placements, size_t max_plans)
    : graph_(std::move(graph)),
      device_(constants.device()),
      constants_(constants),
      placements_(std::move(placements)),
      max_plans_(max_plans),
      names_(sizes_of_plans(*graph_)),
      caches_(find_cache_ports(*graph_)) {}

std::shared_ptr<const Plan> Segment::plan_for(std::span<const TensorType> inputs,
                                              DimBindings& bindings) const {
  Layouts layouts;
  for (const auto& [dtype, shape] : inputs)
    layouts.push_back(contiguous_layout(dtype, to_sizes(shape)));
  return plan_for(layouts, bindings);
}

std::shared_ptr<const Plan> Segment::plan_for(std::span<const Layout> inputs,
                                              DimBindings& bindings) const {
  return plan_for(inputs, bindings, {});
}

std::shared_ptr<const Plan> Segment::plan_for(std::span<const Layout> inputs, DimBindings& bindings,
                                              const Ints& shared_caches) const {
  const Shape sizes = bindings.apply(names_);
  {
    const std::lock_guard lock(mutex_);
    const auto cached = std::ranges::find_if(plans_, [&](const CachedPlan& entry) {
      return entry.sizes == sizes && entry.shared_caches == shared_caches &&
             std::ranges::equal(entry.inputs, inputs);
    });
    if (cached != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, cached);
      return cached->plan;
    }
  }
  std::vector<OutputPlacement> placements = placements_;
  for (size_t i = 0; !shared_caches.empty() && i < graph_->outputs.size(); ++i)
    placements.push_back(
        {.order = axis_range(0, graph_->values[graph_->outputs[i].value].type.rank())});
  for (const int64_t i : shared_caches) placements[caches_[i].output] = {.input = caches_[i].input};
  // Planned outside the lock, so that a new shape does not hold up other threads' runs.
  auto plan = std::make_shared<const Plan>(
      make_plan(*graph_, inputs, placements, DimBindings::inside(bindings), constants_));
  std::shared_ptr<const Plan> evicted;  // freed outside the lock
  const std::lock_guard lock(mutex_);
  plans_.push_front({.inputs = {inputs.begin(), inputs.end()},
                     .sizes = sizes,
                     .shared_caches = shared_caches,
                     .plan = plan});
  if (plans_.size() > max_plans_) {
    evicted = std::move(plans_.back().plan);
    plans_.pop_back();
  }
  return plan;
}

Segment::Workspace Segment::borrow_workspace(size_t bytes) const {
  Workspace workspace;
  {
    const std::lock_guard lock(mutex_);
    if (!idle_workspaces_.empty()) {
      workspace = std::move(idle_workspaces_.back());
      idle_workspaces_.pop_back();
    }
  }
  if (!workspace.stream) workspace.stream = device_.new_stream();
  if (!workspace.memory || workspace.memory->bytes() < bytes) {
    workspace.memory.reset();
    workspace.memory = std::make_unique<Storage>(device_, bytes);
  }
  workspace.stream->wait_for(device_.default_stream());  // where inputs and constants were uploaded
  return workspace;
}

void Segment::return_workspace(Workspace workspace, size_t needed_bytes, Finish finish) const {
  if (finish == Finish::wait) {
    workspace.stream->synchronize();
  } else {
    device_.default_stream().wait_for(*workspace.stream);
  }
  const std::lock_guard lock(mutex_);
  current_need_ = std::max(current_need_, needed_bytes);
  idle_workspaces_.push_back(std::move(workspace));
}

// Memory is kept only while two of the recent runs needed at least half of it. So one huge input
// leaves nothing behind, and steady serving allocates nothing after its second run.
void Segment::trim_workspaces() const {
  std::vector<std::unique_ptr<Storage>> surplus;  // freed outside the lock
  const std::lock_guard lock(mutex_);
  std::shift_right(recent_needs_.begin(), recent_needs_.end(), 1);
  recent_needs_[0] = std::exchange(current_need_, 0);
  for (Workspace& idle : idle_workspaces_) {
    const auto fills_half = [&](size_t bytes) { return bytes >= idle.memory->bytes() / 2; };
    if (idle.memory && std::ranges::count_if(recent_needs_, fills_half) < 2)
      surplus.push_back(std::move(idle.memory));
  }
}

void Segment::with_workspace(const Plan& plan, FunctionRef<void(Address, Stream&)> work) const {
  Workspace workspace = borrow_workspace(plan.workspace_bytes);
  work(workspace.memory->address(), *workspace.stream);
  return_workspace(std::move(workspace), plan.workspace_bytes, Finish::queue);
}

void Segment::run(const Plan& plan, std::span<const Address> inputs,
                  std::span<const Address> outputs, const StepObserver* observer,
                  Finish finish) const {
  Workspace workspace = borrow_workspace(plan.workspace_bytes);
  const RunBuffers buffers{
      .inputs = inputs, .outputs = outputs, .workspace = workspace.memory->address()};
  if (is_cpu(device_) || observer != nullptr) {
    run_steps(plan, buffers, *workspace.stream, observer);
  } else {
    // A training step must not update its parameters after it has met a bad index.
    const bool overwrites_inputs =
        std::ranges::any_of(placements_, [](const auto& each) { return each.input.has_value(); });
    workspace.replays.run(plan, buffers, *workspace.stream, overwrites_inputs);
  }
  return_workspace(std::move(workspace), plan.workspace_bytes, finish);
}

Tensors Segment::run(TensorSpan inputs, DimBindings& bindings, const StepObserver* observer,
                     TensorSpan targets, Finish finish) const {
  Layouts layouts;
  Tensors dense_inputs;
  Addresses input_addresses;
  for (const Tensor& input : inputs) {
    layouts.push_back(contiguous_layout(input.dtype(), input.sizes()));
    dense_inputs.push_back(mirror_on(device_, contiguous(input)));
    input_addresses.push_back(address_of(dense_inputs.back()));
  }
  Tensors places(targets.begin(), targets.end());
  Ints shared_caches;
  for (size_t i = 0; !targets.empty() && i < caches_.size(); ++i) {
    const Tensor& past = dense_inputs[caches_[i].input];
    Tensor& place = places[caches_[i].output];
    if (!place.defined() || !is_same_buffer(place, past)) continue;
    if (past.rank() == 4 && bindings.apply(caches_[i].capacity) == past.dim(2)) {
      shared_caches.push_back(static_cast<int64_t>(i));
    } else {
      place = {};
    }
  }
  const std::shared_ptr<const Plan> plan = plan_for(layouts, bindings, shared_caches);
  for (const auto& [name, size] : plan->names) bindings.bind(name, size);

  Tensors outputs;
  Addresses output_addresses;
  for (const Layout& layout : plan->outputs) {
    const Tensor target = places.empty() ? Tensor() : places[outputs.size()];
    const bool fits = target.defined() && &device_of(target) == &device_ &&
                      type_of(target) == layout.type() &&
                      have_same_elements(layout_of(target), layout);
    outputs.push_back(fits ? target : allocate_tensor(layout, device_));
    output_addresses.push_back(address_of(outputs.back()));
  }
  run(*plan, input_addresses, output_addresses, observer, finish);
  return outputs;
}

}  // namespace upslope
