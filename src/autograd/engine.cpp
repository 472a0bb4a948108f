// The backward pass; engine.h has the overview. A pass keeps its state in itself rather than in the
// nodes, so threads may share a graph and a Function's backward may start a nested pass. Nothing
// here recurses, so a graph may have any depth.
#include "autograd/engine.h"

#include <algorithm>
#include <atomic>
#include <memory_resource>
#include <unordered_map>

#include "autograd/forward_mode.h"
#include "autograd/function.h"
#include "autograd/history.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/dispatch/devices.h"
#include "upslope/ops.h"

namespace upslope {
namespace autograd {
namespace {

// Gives a gradient the shape, type and device of the node's input that it belongs to. It is summed
// over the axes along which that input was broadcast.
Tensor fit_to_input(Tensor gradient, const Node& node, size_t input) {
  const Edge& edge = node.inputs[input];
  const Node::Output& target = edge.node->outputs[edge.output];
  const Shape wanted = node.input_shape(input);
  if (const Shape given = gradient.shape(); given != wanted) {
    const int64_t leading_axes = gradient.rank() - std::ssize(wanted);
    bool fits = leading_axes >= 0;
    Ints summed = axis_range(0, leading_axes);
    for (int64_t axis = leading_axes; fits && axis < gradient.rank(); ++axis) {
      const Dim size = wanted[axis - leading_axes];
      if (size == 1 && given[axis] != 1) summed.push_back(axis);
      fits = size == 1 || !surely_differ(given[axis], size);
    }
    if (!fits) {
      fail("{}: backward returned a gradient of shape {} for input {}, whose shape is {}",
           node.name(), given, input, wanted);
    }
    gradient = reshape(summed.empty() ? gradient : sum(gradient, summed), wanted);
  }
  if (&device_of(gradient) != target.device) gradient = to_device(gradient, *target.device);
  if (gradient.dtype() == target.dtype && !gradient.impl().is_number) return gradient;
  return cast(gradient, target.dtype);
}

// total += gradient, where an undefined total is zero. Adds in place when nothing else can see it.
void add_gradient(Tensor& total, Tensor gradient) {
  if (!total.defined()) {
    total = std::move(gradient);
  } else if (!is_grad_enabled() && is_exclusive(total)) {
    add_(total, gradient);
  } else {
    total = total + gradient;
  }
}

// The gradient that a pass starts from at `output`: the caller's, or 1 for a single element.
Tensor root_gradient(const Tensor& output, const Tensor& given) {
  if (!given.defined()) {
    if (product(output.shape()) == 1)
      return to_device(ones(output.shape(), output.dtype()), device_of(output));
    fail(
        "backward: the output has shape {}, so it needs a gradient of that shape; pass one, or "
        "reduce the output to one number",
        output.shape());
  }
  if (!may_be_equal(given.shape(), output.shape())) {
    fail("backward: the output has shape {}, but its gradient has {}", output.shape(),
         given.shape());
  }
  return to_device(cast(given, output.dtype()), device_of(output));
}

// Returns copies, since a hook may add or remove hooks while it runs.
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

std::atomic<bool> hooks_share_gradient = false;

// Runs the gradient hooks of one output. Each may write to the gradient, or return a new one.
void apply_hooks(const Node& node, size_t output, Tensor& gradient) {
  bool is_passed_on = false;
  for (const Hook& hook : hooks_of(node, output, /*is_after_accumulation=*/false)) {
    if (!is_passed_on) gradient = make_exclusive(std::move(gradient));
    Tensor replacement = hook(gradient);
    is_passed_on = hooks_share_gradient &&
                   (!replacement.defined() || replacement.shared_impl() == gradient.shared_impl());
    if (!replacement.defined()) continue;
    if (replacement.dtype() != gradient.dtype() ||
        !may_be_equal(replacement.shape(), gradient.shape())) {
      fail("a hook on a result of {} returned {} {} for a gradient of {} {}", node.name(),
           replacement.dtype(), replacement.shape(), gradient.dtype(), gradient.shape());
    }
    if (replacement.device() != gradient.device()) {
      fail("a hook on a result of {} returned a tensor on {} for a gradient on {}", node.name(),
           replacement.device(), gradient.device());
    }
    gradient = std::move(replacement);
  }
}

// Adds to tensor.grad(), then runs the post-accumulate hooks, which only a leaf's node can have.
void accumulate_and_notify(const Tensor& tensor, Tensor gradient, const Node& node) {
  accumulate_grad(tensor, std::move(gradient));
  for (const Hook& hook : hooks_of(node, 0, /*is_after_accumulation=*/true)) hook(tensor);
}

// Runs a node's backward, fails on a NaN, and adds the forward call site to any error.
Tensors backward_with_anomaly_check(const Step& step) {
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

// The callbacks that after_backward() queues. Each backward() has one of these on its stack, but
// only the outermost on a thread collects any, so a nested pass runs none.
class FinalCallbacks {
 public:
  FinalCallbacks() {
    if (outermost == nullptr) outermost = this;
  }
  FinalCallbacks(const FinalCallbacks&) = delete;
  FinalCallbacks& operator=(const FinalCallbacks&) = delete;
  ~FinalCallbacks() {
    if (outermost == this) outermost = nullptr;
  }

  static void add(std::function<void()> callback) {
    if (outermost == nullptr) fail("no backward pass is running");
    outermost->queue_.push_back(std::move(callback));
  }

  void run() {
    for (const auto& callback : std::exchange(queue_, {})) callback();
  }

 private:
  static inline thread_local FinalCallbacks* outermost = nullptr;
  std::vector<std::function<void()>> queue_;
};

// One traversal of a graph. The constructor finds the nodes and orders them; run() executes them.
class BackwardPass {
 public:
  // If `wanted` is empty, the pass accumulates into every grad() that it reaches. Otherwise it runs
  // only the nodes that lead to the wanted tensors, and changes no grad().
  // With `stop`, the wanted edges are its, and the pass goes no further than those.
  BackwardPass(TensorSpan outputs, TensorSpan wanted, const BackwardOptions& options,
               const PassBoundary* stop = nullptr)
      : grad_mode_(options.create_graph),
        retains_graph_(options.retain_graph.value_or(options.create_graph)),
        stop_(stop) {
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
                   root_gradient(outputs[i], given.empty() ? Tensor() : given[i]));
    }
    for (const Tensor& tensor : wanted) add_wanted(history_of(tensor));
    if (stop != nullptr) {
      for (const Edge& edge : stop->edges) add_wanted(edge);
    }
    collect_tasks();
    std::ranges::sort(order_, std::greater(), &Task::priority);
    if (!wanted.empty() || stop != nullptr) keep_only_paths_to_wanted();
  }

  // Returns the gradient of each wanted tensor; undefined if the outputs do not depend on it.
  Tensors run() {
    for (Task* task : order_) {
      if (task->is_needed) run_task(*task);
      task->node = nullptr;  // so that a node which only this pass holds is freed now
    }
    return std::move(results_);
  }

  // Runs it as the first pass of forward mode.
  Tensors linearize() {
    is_linearizing_ = true;
    return run();
  }

 private:
  // This pass's state for one node.
  struct Task {
    std::shared_ptr<Node> node;
    Tensors grads;                 // the sum so far, for each output
    SmallVector<Task*, 2> inputs;  // null for an input that requires no gradient
    uint64_t priority = 0;         // the highest runs first
    bool is_needed = true;         // false if it leads to no wanted tensor
  };

  // Where the gradient of a wanted tensor comes from and goes to.
  struct Wanted {
    size_t output;  // of its node
    size_t result;  // an index into results_
  };

  void add_wanted(const Edge& edge) {
    if (!edge.node) fail("grad: input {} does not require a gradient", results_.size());
    wanted_.emplace(edge.node.get(), Wanted{.output = edge.output, .result = results_.size()});
    results_.push_back({});
    oldest_wanted_ = std::min(oldest_wanted_, edge.node->sequence);
  }

  bool stops_at(const Node& node) const { return stop_ != nullptr && wanted_.contains(&node); }

  // Finds the node's task, or creates it and appends it to order_.
  Task& task_for(const std::shared_ptr<Node>& node) {
    const auto [entry, is_new] = tasks_.try_emplace(node.get());
    Task& task = entry->second;
    if (is_new) {
      task.node = node;
      task.grads.resize(node->outputs.size());
      task.priority = node->is_leaf() ? UINT64_MAX : 2 * node->sequence;
      order_.push_back(&task);
    }
    return task;
  }

  // Creates a task for each node that the roots reach, breadth first, with order_ as the queue.
  //
  // A node's priority is twice its sequence number. That leaves the odd numbers for leaves, which
  // run straight after the last node that contributes to them. A parameter's hooks thus fire as
  // early as possible, and can overlap communication with the rest of the pass.
  void collect_tasks() {
    for (size_t visited = 0; visited < order_.size(); ++visited) {
      Task& task = *order_[visited];
      const bool is_too_old = !wanted_.empty() && task.node->sequence < oldest_wanted_;
      if (is_too_old || stops_at(*task.node)) continue;
      for (const Edge& edge : task.node->inputs) {
        Task* const input = edge.node ? &task_for(edge.node) : nullptr;
        task.inputs.push_back(input);
        if (input != nullptr && edge.node->is_leaf()) {
          input->priority = std::min(input->priority, task.priority - 1);
        }
      }
    }
  }

  // Clears is_needed in each task from which no wanted tensor can be reached.
  void keep_only_paths_to_wanted() {
    // In reverse order of execution, so that a task's inputs are decided before it is.
    for (auto task = order_.rbegin(); task != order_.rend(); ++task) {
      (*task)->is_needed = wanted_.contains((*task)->node.get()) || needs_any_input(**task);
    }
  }

  static bool is_needed(const Task* task) { return task != nullptr && task->is_needed; }
  static bool needs_any_input(const Task& task) {
    return std::ranges::any_of(task.inputs, is_needed);
  }

  bool is_observed(const Node& node, size_t output) const {
    if (stops_at(node)) return false;
    const auto [first, end] = wanted_.equal_range(&node);
    return std::any_of(first, end,
                       [&](const auto& entry) { return entry.second.output == output; }) ||
           !hooks_of(node, output, /*is_after_accumulation=*/false).empty() ||
           (wanted_.empty() && !node.outputs[output].grad_owner.expired());
  }

  // Call when the sums of the task's outputs are complete. Runs their hooks, and hands each sum to
  // its grad() or to results_. Returns whether any output received a gradient.
  bool finish_output_gradients(Task& task) {
    const Node& node = *task.node;
    bool has_gradient = false;
    for (size_t output = 0; output < task.grads.size(); ++output) {
      Tensor& gradient = task.grads[output];
      if (task.grads.size() > 1 && is_observed(node, output))
        node.check_observable(output, task.grads);
      if (!gradient.defined()) continue;
      has_gradient = true;
      if (!stops_at(node) && !is_linearizing_) apply_hooks(node, output, gradient);
      if (!wanted_.empty()) continue;
      if (std::shared_ptr<TensorImpl> owner = node.outputs[output].grad_owner.lock()) {
        // A leaf passes nothing on, so its grad() can take over the memory instead of a copy.
        accumulate_and_notify(Tensor(std::move(owner)),
                              node.is_leaf() ? std::exchange(gradient, {}) : gradient, node);
      }
    }
    for (auto [entry, end] = wanted_.equal_range(&node); entry != end; ++entry) {
      const Wanted& wanted = entry->second;
      results_[wanted.result] = task.grads[wanted.output];
    }
    return has_gradient;
  }

  Tensors run_node(const Step& step) const {
    if (!is_linearizing_)
      return is_anomaly_mode() ? backward_with_anomaly_check(step) : step.node.backward(step);
    auto* const function = dynamic_cast<FunctionNode*>(&step.node);
    return function != nullptr ? function->linearize(step) : step.node.backward(step);
  }

  // Runs the node's backward, and adds its results to the sums of its inputs.
  void run_task(Task& task) {
    Node& node = *task.node;
    if (JitTracer* jit = stop_ == nullptr ? jit_tracer() : nullptr)
      jit->note_node(node, needs_any_input(task));
    const bool has_gradient = finish_output_gradients(task);
    Tensors grads = std::move(task.grads);
    if (!needs_any_input(task)) return;
    if (has_gradient) {
      SmallVector<bool, 8> needs;
      for (const Task* input : task.inputs) needs.push_back(is_needed(input));
      const Step step{.node = node, .grads = grads, .needs = needs};
      Tensors results = run_node(step);
      // A node may return its incoming gradient as it is. Dropping this reference lets
      // add_gradient() accumulate into that tensor in place.
      grads.clear();
      for (size_t input = 0; input < needs.size(); ++input) {
        if (!needs[input] || !results[input].defined()) continue;
        if (stop_ != nullptr) results[input] = stop_->on_gradient(results[input]);
        add_gradient(task.inputs[input]->grads[node.inputs[input].output],
                     fit_to_input(std::move(results[input]), node, input));
      }
    }
    if (!retains_graph_) node.release_saved();
  }

  // On if the pass is itself recorded. It holds until the pass is destroyed, so it also covers what
  // grad() and backward_into() do with the results.
  GradMode grad_mode_;
  bool retains_graph_;
  bool is_linearizing_ = false;
  const PassBoundary* stop_;
  // No node before this sequence number leads to a wanted one.
  uint64_t oldest_wanted_ = UINT64_MAX;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const Node*, Task> tasks_{&arena_};
  std::vector<Task*> order_;  // of execution, once sorted
  std::unordered_multimap<const Node*, Wanted> wanted_;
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
  FinalCallbacks callbacks;
  BackwardPass pass(outputs, distinct, options);
  Tensors gradients = pass.run();
  for (size_t i = 0; i < distinct.size(); ++i) {
    if (!gradients[i].defined()) continue;
    accumulate_and_notify(distinct[i], std::move(gradients[i]), *history_of(distinct[i]).node);
  }
  callbacks.run();
}

Tensors backward_until(TensorSpan outputs, const Tensors& gradients, const PassBoundary& boundary) {
  return BackwardPass(outputs, {}, {.grad_outputs = gradients, .retain_graph = true}, &boundary)
      .run();
}

Tensors linearize(TensorSpan outputs, TensorSpan inputs, const Tensors& placeholders) {
  return BackwardPass(outputs, inputs, {.grad_outputs = placeholders, .create_graph = true})
      .linearize();
}

void share_gradient_among_hooks(bool shares) { hooks_share_gradient = shares; }

void after_backward(std::function<void()> callback) { FinalCallbacks::add(std::move(callback)); }

}  // namespace autograd

void backward(const Tensors& outputs, const BackwardOptions& options) {
  autograd::FinalCallbacks callbacks;
  autograd::BackwardPass(outputs, {}, options).run();
  callbacks.run();
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const BackwardOptions& options) {
  if (inputs.empty()) fail("grad: needs at least one input");
  autograd::BackwardPass pass(outputs, inputs, options);
  Tensors gradients = pass.run();
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() && !options.allow_unused) {
      fail(
          "grad: the outputs do not depend on input {}; pass allow_unused=True if that is expected",
          i);
    }
    // One tensor may be the gradient of several inputs, and the caller may write to each.
    gradients[i] = autograd::make_exclusive(std::move(gradients[i]));
  }
  return gradients;
}

void Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  upslope::backward({*this}, {.grad_outputs = {gradient}, .retain_graph = retain_graph});
}

}  // namespace upslope
