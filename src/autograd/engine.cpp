// A pass keeps all its state to itself and recurses nowhere, so graphs may be deep, threads may run
// passes at once, and a Function's backward may start another.
#include "autograd/engine.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "autograd/history.h"
#include "core/dtype.h"
#include "core/error.h"
#include "ops/dispatch/devices.h"
#include "upslope/ops.h"

namespace upslope {
namespace autograd {
namespace {

// Sums a gradient down to its input's shape, and gives it its type and device.
Tensor fit_to_input(Tensor gradient, const Node& node, size_t input) {
  const Edge& edge = node.inputs[input];
  const auto& [dtype, sizes, retainer, device] = edge.node->outputs[edge.output];
  if (gradient.sizes() != sizes) {
    const int64_t added = gradient.rank() - std::ssize(sizes);
    bool fits = added >= 0;
    Ints summed = axis_range(0, added);
    for (int64_t axis = added; fits && axis < gradient.rank(); ++axis) {
      if (gradient.size(axis) == sizes[axis - added]) continue;
      fits = sizes[axis - added] == 1;
      summed.push_back(axis);
    }
    if (!fits) {
      fail("{}: backward returned a gradient of shape {} for input {}, whose shape is {}",
           node.name(), gradient.shape(), input, sizes);
    }
    gradient = reshape(sum(gradient, summed), to_shape(sizes));
  }
  if (&device_of(gradient) != device) gradient = to_device(gradient, *device);
  if (gradient.dtype() == dtype && !gradient.impl().is_number) return gradient;
  return cast(gradient, dtype);
}

void add_gradient(Tensor& total, Tensor gradient) {
  if (!total.defined()) {
    total = std::move(gradient);
  } else if (!is_grad_enabled() && is_exclusive(total)) {
    add_(total, gradient);
  } else {
    total = total + gradient;
  }
}

Tensor first_gradient(const Tensor& output, const Tensor& given) {
  if (!given.defined()) {
    if (output.numel() == 1)
      return to_device(ones(output.shape(), output.dtype()), device_of(output));
    fail(
        "backward: the output has shape {}, so it needs a gradient of that shape; pass one, or "
        "reduce the output to one number",
        output.shape());
  }
  if (given.sizes() != output.sizes()) {
    fail("backward: the output has shape {}, but its gradient has {}", output.shape(),
         given.shape());
  }
  return to_device(cast(given, output.dtype()), device_of(output));
}

// Hooks may add and remove hooks.
std::vector<Hook> hooks_of(const Node& node, size_t output, bool is_after_accumulation) {
  std::vector<Hook> hooks;
  if (node.find_extras() == nullptr) return hooks;
  for (const auto& [key, listener] : node.find_extras()->listeners) {
    if (listener.output == output && listener.is_after_accumulation == is_after_accumulation) {
      hooks.push_back(listener.hook);
    }
  }
  return hooks;
}

void apply_hooks(const Node& node, size_t output, Tensor& gradient) {
  for (const Hook& hook : hooks_of(node, output, false)) {
    gradient = make_exclusive(std::move(gradient));
    Tensor replacement = hook(gradient);
    if (!replacement.defined()) continue;
    if (type_of(replacement) != type_of(gradient)) {
      fail("a hook on a result of {} returned {} {} for a gradient of {} {}", node.name(),
           replacement.dtype(), replacement.shape(), gradient.dtype(), gradient.shape());
    }
    gradient = std::move(replacement);
  }
}

void accumulate_and_notify(const Tensor& tensor, Tensor gradient, const Node& node) {
  accumulate_grad(tensor, std::move(gradient));
  for (const Hook& hook : hooks_of(node, 0, true)) hook(tensor);
}

Tensors call_watching_for_nan(const Step& step) {
  const Node::Extras* extras = step.node.find_extras();
  try {
    Tensors results = step.node.backward(step);
    for (size_t input = 0; input < std::min(results.size(), step.needs.size()); ++input) {
      if (step.needs[input] && results[input].defined() && any(isnan(results[input])).item() != 0) {
        fail("{}: the gradient of input {} has a NaN", step.node.name(), input);
      }
    }
    return results;
  } catch (const Error& error) {
    if (extras == nullptr || extras->call_site.empty()) {
      rethrow_with_message(
          error,
          fmt::format(
              "{}\nRun the forward pass under detect_anomaly too, to see where it was called.",
              error.what()));
    }
    rethrow_with_message(
        error, fmt::format("{}\nIts forward was called at:\n{}", error.what(), extras->call_site));
  }
}

// Collects what is to run once the outermost pass on this thread has ended.
class Ending {
 public:
  Ending() : is_outermost_(current == nullptr) {
    if (is_outermost_) current = this;
  }
  Ending(const Ending&) = delete;
  Ending& operator=(const Ending&) = delete;
  ~Ending() {
    if (is_outermost_) current = nullptr;
  }

  void run() {
    for (const auto& action : std::exchange(actions, {})) action();
  }

  static inline thread_local Ending* current = nullptr;
  std::vector<std::function<void()>> actions;

 private:
  bool is_outermost_;
};

class Pass {
 public:
  // With no `wanted` tensors, gradients accumulate in all that retain them.
  Pass(TensorSpan outputs, TensorSpan wanted, const BackwardOptions& options)
      : mode_(options.create_graph),
        keeps_graph_(options.retain_graph.value_or(options.create_graph)),
        results_(wanted.size()) {
    const Tensors& given = options.grad_outputs;
    if (!given.empty() && given.size() != outputs.size()) {
      fail("backward: there are {} outputs but {} gradients", outputs.size(), given.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Edge& root = history_of(outputs[i]);
      if (!root.node) {
        fail(
            "backward: output {} does not require a gradient: it was computed under no_grad, or "
            "from no tensor with requires_grad=True",
            i);
      }
      add_gradient(task_for(root.node).grads[root.output],
                   first_gradient(outputs[i], given.empty() ? Tensor() : given[i]));
    }
    find_tasks();
    if (!wanted.empty()) keep_only_paths_to(wanted);
  }

  // The gradients of the wanted tensors.
  Tensors run() {
    for (Task* task : order_) {
      if (task->is_needed) run_task(*task);
      task->node = nullptr;
    }
    return std::move(results_);
  }

 private:
  struct Task {
    std::shared_ptr<Node> node;
    Tensors grads;
    SmallVector<Task*, 2> inputs;
    uint64_t turn = 0;  // the highest goes first
    bool is_needed = true;
  };

  Task& task_for(const std::shared_ptr<Node>& node) {
    const auto [entry, is_new] = tasks_.try_emplace(node.get());
    Task& task = entry->second;
    if (is_new) {
      task.node = node;
      task.grads.resize(node->outputs.size());
      task.turn = node->is_leaf() ? UINT64_MAX : 2 * node->sequence;
      order_.push_back(&task);
    }
    return task;
  }

  // The newest node goes first, and a leaf as soon as its last user has gone.
  void find_tasks() {
    for (size_t visited = 0; visited < order_.size(); ++visited) {
      Task& task = *order_[visited];
      for (const Edge& edge : task.node->inputs) {
        task.inputs.push_back(edge.node ? &task_for(edge.node) : nullptr);
        if (edge.node && edge.node->is_leaf()) {
          task.inputs.back()->turn = std::min(task.inputs.back()->turn, task.turn - 1);
        }
      }
    }
    std::ranges::sort(order_, std::greater(), &Task::turn);
  }

  void keep_only_paths_to(TensorSpan wanted) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      const Edge& edge = history_of(wanted[i]);
      if (!edge.node) fail("grad: input {} does not require a gradient", i);
      wanted_.emplace(edge.node.get(), std::pair(edge.output, i));
    }
    for (auto task = order_.rbegin(); task != order_.rend(); ++task) {
      (*task)->is_needed = wanted_.contains((*task)->node.get()) || needs_any_input(**task);
    }
  }

  static bool is_needed(const Task* task) { return task != nullptr && task->is_needed; }
  static bool needs_any_input(const Task& task) {
    return std::ranges::any_of(task.inputs, is_needed);
  }

  // Returns whether any output has a gradient.
  bool deliver_outputs(Task& task) {
    const Node& node = *task.node;
    bool has_gradient = false;
    for (size_t output = 0; output < task.grads.size(); ++output) {
      Tensor& gradient = task.grads[output];
      if (!gradient.defined()) continue;
      has_gradient = true;
      apply_hooks(node, output, gradient);
      if (!wanted_.empty()) continue;
      if (std::shared_ptr<TensorImpl> retainer = node.outputs[output].retainer.lock()) {
        accumulate_and_notify(Tensor(std::move(retainer)),
                              node.is_leaf() ? std::exchange(gradient, {}) : gradient, node);
      }
    }
    for (auto [entry, end] = wanted_.equal_range(&node); entry != end; ++entry) {
      results_[entry->second.second] = task.grads[entry->second.first];
    }
    return has_gradient;
  }

  void run_task(Task& task) {
    Node& node = *task.node;
    const bool has_gradient = deliver_outputs(task);
    Tensors grads = std::move(task.grads);
    if (!needs_any_input(task)) return;
    if (has_gradient) {
      SmallVector<bool, 8> needs;
      for (const Task* input : task.inputs) needs.push_back(is_needed(input));
      const Step step{node, grads, needs};
      Tensors results = is_anomaly_mode() ? call_watching_for_nan(step) : node.backward(step);
      grads.clear();
      for (size_t input = 0; input < needs.size(); ++input) {
        if (!needs[input] || !results[input].defined()) continue;
        add_gradient(task.inputs[input]->grads[node.inputs[input].output],
                     fit_to_input(std::move(results[input]), node, input));
      }
    }
    if (!keeps_graph_) node.release_saved();
  }

  GradMode mode_;
  bool keeps_graph_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Node*, Task> tasks_{&memory_};
  std::vector<Task*> order_;
  // To which of the node's outputs, and where among the results.
  std::unordered_multimap<const Node*, std::pair<size_t, size_t>> wanted_;
  Tensors results_;
};

}  // namespace

void backward_into(TensorSpan outputs, TensorSpan inputs, const BackwardOptions& options) {
  Tensors distinct;
  for (const Tensor& input : inputs) {
    if (std::ranges::count(distinct, input.shared_impl(), &Tensor::shared_impl) == 0) {
      distinct.push_back(input);
    }
  }
  Ending ending;
  Pass pass(outputs, distinct, options);
  Tensors gradients = pass.run();
  for (size_t i = 0; i < distinct.size(); ++i) {
    if (!gradients[i].defined()) continue;
    accumulate_and_notify(distinct[i], std::move(gradients[i]), *history_of(distinct[i]).node);
  }
  ending.run();
}

void after_backward(std::function<void()> action) {
  if (Ending::current == nullptr) fail("no backward pass is running");
  Ending::current->actions.push_back(std::move(action));
}

}  // namespace autograd

void backward(const Tensors& outputs, const BackwardOptions& options) {
  autograd::Ending ending;
  autograd::Pass(outputs, {}, options).run();
  ending.run();
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const BackwardOptions& options) {
  if (inputs.empty()) fail("grad: needs at least one input");
  autograd::Pass pass(outputs, inputs, options);
  Tensors gradients = pass.run();
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() && !options.allow_unused) {
      fail(
          "grad: the outputs do not depend on input {}; pass allow_unused=True if that is expected",
          i);
    }
    gradients[i] = autograd::make_exclusive(std::move(gradients[i]));
  }
  return gradients;
}

void Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  upslope::backward({*this}, {.grad_outputs = {gradient}, .retain_graph = retain_graph});
}

}  // namespace upslope
