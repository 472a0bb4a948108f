#include "runtime/executable.h"

#include <algorithm>

#include "core/error.h"
#include "core/threads.h"
#include "ops/elementwise/elementwise.h"
#include "ops/overlap.h"
#include "upslope/grad_mode.h"

namespace upslope {
namespace {

// `owner` is the node of the model whose body this is, or null for the model's own graph.
void find_fallbacks(const Graph& graph, const Node* owner, std::vector<std::string>& found) {
  for (const Node& node : graph.nodes) {
    if (node.op != nullptr && node.op->has_gpu_kernel) continue;
    const Node& shown = owner != nullptr ? *owner : node;
    for (const Graph* body : node.bodies()) find_fallbacks(*body, &shown, found);
    if (node.body) continue;
    const bool is_folded = node.inputs.empty() && node.op->can_fold;
    if (node.op->kernel != nullptr && !is_folded)
      found.push_back(fmt::format("{} ({})", shown.describe(), node.label()));
  }
}

// Leaves out each target that kernels must not write while the run is under way.
Tensors without_overlaps(TensorSpan targets, TensorSpan inputs) {
  Tensors safe;
  for (const Tensor& target : targets) {
    const auto overlaps = [&](const Tensor& other) {
      return &other != &target && other.defined() && may_overlap(target, other);
    };
    const bool is_alone = target.defined() && std::ranges::none_of(inputs, overlaps) &&
                          std::ranges::none_of(targets, overlaps);
    safe.push_back(is_alone ? target : Tensor());
  }
  return safe;
}

}  // namespace

DimBindings bind_sizes(const Graph& graph, std::span<const TensorType> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail("the model takes {} input(s), but got {}", graph.inputs.size(), inputs.size());
  }
  DimBindings bindings;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto& [name, wanted, constant] = graph.values[graph.inputs[index]];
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
        bindings.bind(declared, given.shape[axis]);
      } else if (expected != given.shape[axis]) {
        fail("input '{}' has shape {}, but the model takes {}: axis {} must be {}{}", name,
             given.shape, wanted.shape, axis, expected,
             declared.is_number() ? "" : fmt::format(", as '{}' is elsewhere", declared));
      }
    }
  }
  return bindings;
}

Executable::Executable(Graph graph, std::shared_ptr<ConstantCache> constants, int threads)
    : graph_(std::make_shared<const Graph>(std::move(graph))),
      threads_(threads),
      constants_(std::move(constants)),
      schedule_(graph_, *constants_) {}

std::vector<std::string> Executable::fallbacks() const {
  std::vector<std::string> found;
  if (!is_cpu(device())) find_fallbacks(*graph_, nullptr, found);
  return found;
}

std::shared_ptr<const Plan> Executable::plan_for(std::span<const TensorType> inputs) const {
  DimBindings bindings = bind_sizes(*graph_, inputs);
  return schedule_.whole() == nullptr ? nullptr : schedule_.whole()->plan_for(inputs, bindings);
}

void Executable::run(const Plan& plan, std::span<const Address> inputs,
                     std::span<const Address> outputs) const {
  const ThreadLimit limit(threads_);
  schedule_.whole()->run(plan, inputs, outputs, nullptr);
  schedule_.trim_workspaces();
}

std::vector<Tensor> Executable::run(TensorSpan inputs, const StepObserver* observer,
                                    TensorSpan targets) const {
  const ThreadLimit limit(threads_);
  const GradMode unrecorded(false);
  TensorTypes types;
  for (const Tensor& input : inputs) types.push_back(type_of(input));
  std::vector<Tensor> outputs;
  for (const Tensor& output : schedule_.run(inputs, bind_sizes(*graph_, types), observer,
                                            without_overlaps(targets, inputs)))
    outputs.push_back(mirror_on(cpu_device(), output));
  schedule_.trim_workspaces();
  for (size_t i = 0; i < targets.size(); ++i) {
    const Tensor& target = targets[i];
    if (!target.defined() || target.shared_impl() == outputs[i].shared_impl()) continue;
    if (type_of(target) != type_of(outputs[i])) {
      fail("output '{}' is {} {}, but the buffer that is bound to it is {} {}",
           graph_->outputs[i].name, outputs[i].dtype(), outputs[i].shape(), target.dtype(),
           target.shape());
    }
    overwrite(target, std::exchange(outputs[i], target));
  }
  return outputs;
}

}  // namespace upslope
