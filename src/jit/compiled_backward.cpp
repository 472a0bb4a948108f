#include "jit/compiled_backward.h"

#include <algorithm>

#include "autograd/function.h"
#include "autograd/history.h"
#include "compiler/rewriter.h"
#include "compiler/traced.h"
#include "ops/creation.h"
#include "ops/random.h"

namespace upslope::jit {
namespace {

class JitNode final : public autograd::Node {
 public:
  JitNode(std::shared_ptr<const CompiledBackward> backward, DimBindings sizes)
      : backward_(std::move(backward)), sizes_(std::move(sizes)) {}

  std::string name() const override { return "JitFunction"; }

  Tensors backward(const autograd::Step& step) override {
    const CompiledBackward::Description& description = backward_->description();
    if (!description.error.empty()) throw Error(description.error);
    if (has_run_.exchange(true) && description.runs_once) {
      fail("JitFunction: its backward changes a tensor that forward made, so it can run only once");
    }
    note_results(step.grads);
    Tensors gradients = backward_->run(step, sizes_);
    if (!is_grad_enabled()) return gradients;
    std::vector<autograd::Edge> edges(inputs.begin(), inputs.end());
    for (const Tensor& gradient : step.grads) {
      if (gradient.defined()) edges.push_back(autograd::history_of(gradient));
    }
    autograd::forbid_differentiation(
        gradients, edges,
        "JitFunction: jitted code has no second derivative; take the first one inside the jitted "
        "function, or call the function without jit");
    return gradients;
  }

  // Results may have passes of their own, so the saved tensors stay until each has had one.
  void release_saved() override {
    const std::lock_guard lock(saved_mutex_);
    const std::vector<bool>& is_inner = backward_->description().is_inner;
    bool is_finished = true;
    for (size_t i = 0; i < results_.size(); ++i) {
      if (results_[i] == Result::in_last_pass) results_[i] = Result::used_up;
      is_finished &= results_[i] == Result::used_up || is_inner[i];
    }
    if (is_finished) Node::release_saved();
  }

  void check_observable(size_t output, const Tensors& grads) const override {
    if (!backward_->description().is_inner[output]) return;
    for (size_t other = 0; other < grads.size(); ++other) {
      if (other == output || !grads[other].defined()) continue;
      fail(
          "JitFunction: a jitted function computed one result from another, and cannot show the "
          "gradient between them to a hook, retain_grad or grad; split the function there");
    }
  }

 private:
  enum class Result : uint8_t { unused, in_last_pass, used_up };

  void note_results(const Tensors& grads) {
    const std::lock_guard lock(saved_mutex_);
    results_.resize(grads.size());
    for (size_t i = 0; i < grads.size(); ++i) {
      if (results_[i] != Result::used_up) {
        results_[i] = grads[i].defined() ? Result::in_last_pass : Result::unused;
      } else if (grads[i].defined() && !saved.empty()) {
        Node::release_saved();  // so that reading them fails as it does for any node
      }
    }
  }

  SmallVector<Result, 4> results_;
  std::shared_ptr<const CompiledBackward> backward_;
  DimBindings sizes_;
  std::atomic<bool> has_run_ = false;
};

// For each value, whether it depends on the given gradients alone, or on the missing ones alone.
enum Reach : uint8_t { kByGiven = 1, kByMissing = 2 };

}  // namespace

const Op kGradientMarkOp{.name = "gradient",
                         .shape_rule = [](std::span<const TensorType> inputs, const Attrs&) {
                           return TensorTypes{inputs[0]};
                         }};

Graph without_marks(const Graph& graph, const std::vector<bool>& is_missing) {
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op != &kGradientMarkOp) return std::nullopt;
    const Tensor& gradient = values[node.inputs[0]];
    const bool is_zero = !is_missing.empty() && is_missing[node.outputs[0]];
    return Tensors{is_zero ? repeated(0, gradient.shape(), gradient.dtype()) : gradient};
  });
}

CompiledBackward::Variant CompiledBackward::specialize(const std::vector<bool>& has,
                                                       std::span<const bool> needs) const {
  Graph graph = description_.graph;
  std::vector<int> reach(graph.values.size());
  for (size_t i = 0; i < description_.feeds.size(); ++i) {
    const auto& [kind, index] = description_.feeds[i];
    if (kind == Feed::Kind::gradient)
      reach[graph.inputs[description_.saved_count + i]] = has[index] ? kByGiven : kByMissing;
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      for (const ValueId input : node.inputs) reach[output] |= reach[input];
    }
  }
  Variant variant;
  const std::vector<GraphOutput> all = std::exchange(graph.outputs, {});
  for (size_t i = 0; i < all.size(); ++i) {
    const bool is_gradient = i < needs.size();
    if (reach[all[i].value] == kByMissing || (is_gradient && !needs[i])) continue;
    graph.outputs.push_back(all[i]);
    if (is_gradient) variant.gradients.push_back(i);
  }
  const bool has_marks = std::ranges::count(graph.nodes, &kGradientMarkOp, &Node::op) > 0;
  std::vector<bool> is_missing(reach.size());
  for (size_t id = 0; id < reach.size(); ++id) is_missing[id] = reach[id] == kByMissing;
  graph = without_marks(graph, is_missing);
  if (has_marks) graph = simplify_traced(graph, /*is_joint=*/false);
  variant.graph = std::make_unique<CompiledGraph>(
      graph, std::vector<OutputPlacement>(graph.outputs.size()), *description_.device);
  return variant;
}

const CompiledBackward::Variant& CompiledBackward::variant_for(const std::vector<bool>& has,
                                                               std::span<const bool> needs) const {
  std::vector<bool> key = has;
  key.insert(key.end(), needs.begin(), needs.end());
  const std::lock_guard lock(mutex_);
  if (const auto found = variants_.find(key); found != variants_.end()) return found->second;
  const GradMode unrecorded(false);
  return variants_.emplace(std::move(key), specialize(has, needs)).first->second;
}

Tensors CompiledBackward::run(const autograd::Step& step, DimBindings sizes) const {
  const GradMode unrecorded(false);
  std::vector<bool> has;
  for (const Tensor& gradient : step.grads) has.push_back(gradient.defined());
  const Variant& variant = variant_for(has, step.needs);
  // A pass over a part of the call, like eager's, does not mind what has changed in the rest.
  const bool is_whole = std::ranges::count(has, false) + std::ranges::count(step.needs, false) == 0;
  Tensors operands(description_.saved_count);
  for (size_t slot = 0; slot < step.node.saved.size(); ++slot) {
    const bool is_used = slot < operands.size() && variant.graph->uses(slot);
    if (!is_used && !is_whole) continue;
    Tensor tensor = step.node.read_saved(slot, /*with_history=*/false);
    if (is_used) operands[slot] = std::move(tensor);
  }
  for (const auto& [kind, index] : description_.feeds) {
    if (kind == Feed::Kind::draws) {
      operands.push_back(to_tensor(take_draws(sizes.apply(description_.draws).number())));
    } else {
      const autograd::Node::Output& output = step.node.outputs[index];
      operands.push_back(has[index] ? step.grads[index] : repeated(0, output.shape, output.dtype));
    }
  }
  Tensors outputs = variant.graph->run(operands, sizes);
  Tensors gradients(step.needs.size());
  for (size_t i = 0; i < variant.gradients.size(); ++i)
    gradients[variant.gradients[i]] = std::move(outputs[i]);
  return gradients;
}

std::vector<std::string> CompiledBackward::describe(size_t outputs, size_t inputs) const {
  const SmallVector<bool, 8> needs(inputs, true);
  return variant_for(std::vector<bool>(outputs, true), needs).graph->describe();
}

std::shared_ptr<autograd::Node> make_backward_node(std::shared_ptr<const CompiledBackward> backward,
                                                   DimBindings sizes) {
  return autograd::make_node<JitNode>(std::move(backward), std::move(sizes));
}

}  // namespace upslope::jit
