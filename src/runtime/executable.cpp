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

// Leaves out each target that kernels must not write while the run is under way. That is any which
// overlaps another, or an input, unless it is the very buffer of the cache that it extends.
Tensors without_overlaps(TensorSpan targets, TensorSpan inputs,
                         std::span<const CachePorts> caches) {
  if (targets.empty()) return {};
  Tensors all(targets.begin(), targets.end());
  all.append(inputs.begin(), inputs.end());
  for (const CachePorts& cache : caches) {
    if (targets[cache.output].defined() &&
        is_same_buffer(targets[cache.output], inputs[cache.input]))
      all[targets.size() + cache.input] = {};
  }
  const std::vector<bool> overlaps = find_overlapping(all);
  Tensors safe;
  for (size_t i = 0; i < targets.size(); ++i) safe.push_back(overlaps[i] ? Tensor() : targets[i]);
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
    : prelude_nodes_(move_prelude_first(graph)),
      graph_(std::make_shared<const Graph>(std::move(graph))),
      caches_(find_cache_ports(*graph_)),
      threads_(threads),
      constants_(std::move(constants)),
      schedule_(graph_, *constants_, prelude_nodes_) {}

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
  schedule_.whole()->run(plan, inputs, outputs, nullptr, Finish::wait);
  schedule_.trim_workspaces();
}

std::vector<Tensor> Executable::run(TensorSpan inputs, const StepObserver* observer,
                                    TensorSpan targets, Outputs place) const {
  const ThreadLimit limit(threads_);
  const GradMode unrecorded(false);
  TensorTypes types;
  for (const Tensor& input : inputs) types.push_back(type_of(input));
  DimBindings bindings = bind_sizes(*graph_, types);
  Device& home = place == Outputs::on_cpu ? cpu_device() : device();
  const Tensors results = schedule_.run(inputs, std::move(bindings), observer,
                                        without_overlaps(targets, inputs, caches_),
                                        is_cpu(home) ? Finish::wait : Finish::queue);
  schedule_.trim_workspaces();
  std::vector<Tensor> outputs(results.begin(), results.end());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor target = targets.empty() ? Tensor() : targets[i];
    outputs[i] = mirror_on(target.defined() ? device_of(target) : home, outputs[i]);
    if (!target.defined() || target.shared_impl() == outputs[i].shared_impl()) continue;
    if (type_of(target) != type_of(outputs[i])) {
      fail("output '{}' is {} {}, but the buffer that is bound to it is {} {}",
           graph_->outputs[i].name, outputs[i].dtype(), outputs[i].shape(), target.dtype(),
           target.shape());
    }
    overwrite(target, std::exchange(outputs[i], target));
  }
  // Copying an output to the host has waited for the work, but filling a target may not have.
  if (place == Outputs::on_cpu && !targets.empty()) device().default_stream().synchronize();
  return outputs;
}

}  // namespace upslope
