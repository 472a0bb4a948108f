#include "runtime/executable.h"

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "core/threads.h"
#include "upslope/grad_mode.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr size_t kMostCachedPlans = 64;

}  // namespace

Executable::Executable(Graph graph, Device& device, int threads)
    : graph_(std::move(graph)), device_(device), threads_(threads) {}

DimBindings Executable::bind_sizes(std::span<const TensorType> inputs) const {
  if (inputs.size() != graph_.inputs.size()) {
    fail("the model takes {} input(s), but got {}", graph_.inputs.size(), inputs.size());
  }
  DimBindings bindings;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto& [name, wanted, constant] = graph_.values[graph_.inputs[index]];
    const TensorType& given = inputs[index];
    if (given.dtype != wanted.dtype) {
      fail("input '{}' is {}, but the model takes {}; convert it first", name, given.dtype,
           wanted.dtype);
    }
    if (given.rank() != wanted.rank()) {
      fail("input '{}' has shape {}, but the model takes {}: {} axes, not {}", name, given.shape,
           wanted.shape, wanted.rank(), given.rank());
    }
    for (int64_t axis = 0; axis < wanted.rank(); ++axis) {
      const Dim declared = wanted.shape[axis];
      const Dim expected = bindings.apply(declared);
      if (!expected.is_number()) {
        bindings.bind(parts_of(declared).name, given.shape[axis]);
      } else if (expected != given.shape[axis]) {
        fail("input '{}' has shape {}, but the model takes {}: axis {} must be {}{}", name,
             given.shape, wanted.shape, axis, expected,
             declared.is_number() ? "" : fmt::format(", as '{}' is elsewhere", declared));
      }
    }
  }
  return bindings;
}

std::shared_ptr<const Plan> Executable::plan_for(std::span<const TensorType> inputs) const {
  {
    const std::lock_guard lock(mutex_);
    const auto cached = std::ranges::find_if(
        plans_, [&](const CachedPlan& entry) { return std::ranges::equal(entry.inputs, inputs); });
    if (cached != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, cached);
      return cached->plan;
    }
  }
  // Planned outside the lock, so that a new shape does not hold up other threads' runs.
  auto plan = std::make_shared<const Plan>(make_plan(graph_, bind_sizes(inputs)));
  const std::lock_guard lock(mutex_);
  plans_.push_front({{inputs.begin(), inputs.end()}, plan});
  if (plans_.size() > kMostCachedPlans) plans_.pop_back();
  return plan;
}

std::unique_ptr<Storage> Executable::borrow_workspace(size_t bytes) const {
  std::unique_ptr<Storage> workspace;
  {
    const std::lock_guard lock(mutex_);
    if (!idle_workspaces_.empty()) {
      workspace = std::move(idle_workspaces_.back());
      idle_workspaces_.pop_back();
    }
  }
  if (workspace && workspace->bytes() >= bytes) return workspace;
  workspace.reset();
  return std::make_unique<Storage>(device_, bytes);
}

void Executable::run(const Plan& plan, std::span<const Address> inputs,
                     std::span<const Address> outputs, std::span<double> step_seconds) const {
  using Clock = std::chrono::steady_clock;
  const ThreadLimit limit(threads_);
  std::unique_ptr<Storage> workspace = borrow_workspace(plan.workspace_bytes);
  const RunBuffers buffers{inputs, outputs, workspace->address()};
  Stream& stream = device_.default_stream();
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const auto start = step_seconds.empty() ? Clock::time_point() : Clock::now();
    run_step(plan.steps[index], buffers, stream);
    if (step_seconds.empty()) continue;
    stream.synchronize();
    step_seconds[index] += std::chrono::duration<double>(Clock::now() - start).count();
  }
  stream.synchronize();
  const std::lock_guard lock(mutex_);
  idle_workspaces_.push_back(std::move(workspace));
}

std::vector<Tensor> Executable::run(TensorSpan inputs, std::span<double> step_seconds) const {
  const ThreadLimit limit(threads_);
  const GradMode unrecorded(false);
  TensorTypes types;
  for (const Tensor& input : inputs) types.push_back(type_of(input));
  const std::shared_ptr<const Plan> plan = plan_for(types);

  Tensors dense_inputs;
  Addresses input_addresses;
  for (const Tensor& input : inputs) {
    dense_inputs.push_back(contiguous(input));
    input_addresses.push_back(address_of(dense_inputs.back()));
  }
  std::vector<Tensor> outputs;
  Addresses output_addresses;
  for (const Layout& layout : plan->outputs) {
    outputs.push_back(allocate_tensor(layout, device_));
    output_addresses.push_back(address_of(outputs.back()));
  }
  run(*plan, input_addresses, output_addresses, step_seconds);
  return outputs;
}

}  // namespace upslope
