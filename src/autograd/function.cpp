#include "autograd/function.h"

#include <algorithm>

#include "autograd/history.h"
#include "autograd/identity.h"
#include "autograd/writes.h"
#include "core/error.h"
#include "ops/dispatch/devices.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// Clears is_independent. A Function's output has a derivative even if forward built it from
// constants, as a straight-through estimator does.
void mark_dependent(const Tensor& tensor) {
  tensor.impl().storage->is_independent.store(false, std::memory_order_relaxed);
}

// The base of a view, or else the tensor itself.
const TensorImpl* root_of(const Tensor& tensor) {
  return tensor.impl().base ? tensor.impl().base.get() : &tensor.impl();
}

}  // namespace

void forbid_differentiation(Tensors& gradients, std::span<const Edge> guarded_edges,
                            std::string reason) {
  const size_t count = gradients.size();
  const auto guard = [count, reason = std::move(reason)](const Step& step) {
    if (std::ranges::count(step.needs.subspan(count), true) > 0) throw Error(reason);
    Tensors passed = step.grads;
    passed.resize(step.needs.size());
    return passed;
  };
  const auto node = make_builtin_node("NotTwiceDifferentiable", gradients, guard);
  node->inputs.append(guarded_edges.begin(), guarded_edges.end());
  for (Tensor& gradient : gradients) {
    Edge history = node->add_output(gradient);
    if (!gradient.defined() || !is_floating(gradient.dtype())) continue;
    gradient = detached_copy(gradient);
    gradient.impl().history = std::move(history);
  }
}

void FunctionNode::begin(Tensors arguments) {
  arguments_ = std::move(arguments);
  const Tensors& tensors = arguments_;
  is_recording_ = is_grad_enabled() && std::ranges::any_of(tensors, [](const Tensor& tensor) {
                    return tensor.defined() && history_of(tensor).node;
                  });
  if (!is_recording_) return;
  connect(tensors);
  for (const Tensor& tensor : tensors) {
    input_versions_.push_back(tensor.defined() ? tensor.impl().storage->version() : 0);
    // A write through `.data` may have marked a parameter's storage as a constant.
    if (tensor.defined() && tensor.requires_grad()) mark_dependent(tensor);
  }
}

bool FunctionNode::lies_in_input(const Tensor& tensor) const {
  return any_shares_storage(arguments_, tensor);
}

// Whether forward wrote to that input: it is marked dirty, or its storage has a new version.
bool FunctionNode::was_changed(size_t input) const {
  const Tensor& tensor = arguments_[input];
  if (!tensor.defined() || input_versions_.empty()) return false;  // adopt() has no versions
  if (contains(dirty_, tensor)) return true;
  // Inputs in one storage share a version. If forward marked one of them, trust it to have marked
  // all that it changed.
  return tensor.impl().storage->version() != input_versions_[input] &&
         !any_shares_storage(dirty_, tensor);
}

// Whether forward computed the tensor under enable_grad, building a graph of its own. This node was
// numbered before forward ran, so the nodes of that graph have higher numbers.
bool FunctionNode::is_from_inner_graph(const Tensor& tensor) const {
  const Node* node = tensor.impl().history.node.get();
  return node != nullptr && node->sequence > sequence && !contains(arguments_, tensor);
}

bool FunctionNode::is_differentiable(const Tensor& result) const {
  return is_floating(result.dtype()) && !contains(non_differentiable_, result);
}

void FunctionNode::check_dirty_marks(TensorSpan results) const {
  for (const Tensor& tensor : dirty_) {
    if (!contains(arguments_, tensor)) fail("{}: mark_dirty takes only inputs of forward", name());
    if (!contains(results, tensor))
      fail("{}: forward must return the input that it marks dirty", name());
  }
}

// The inputs that forward changed in place and returned, each once. Throws if such a write cannot
// be recorded.
Tensors FunctionNode::modified_inputs_among(TensorSpan results) const {
  Tensors modified;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const Tensor& input = arguments_[i];
    if (!was_changed(i) || !contains(results, input) || contains(modified, input)) continue;
    check_recordable_write(name() + " changed an input in place", input);
    modified.push_back(input);
  }
  return modified;
}

// Handles the inputs that forward changed but did not return. Backward receives no gradient for
// their new values, so each gets a history that throws if a pass reaches it. A program that never
// uses the input again is unaffected.
void FunctionNode::invalidate_changed_inputs(TensorSpan results, TensorSpan modified) const {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const Tensor& input = arguments_[i];
    if (!was_changed(i) || contains(results, input) || !root_of(input)->history.node) continue;
    check_recordable_write(name() + " changed an input in place", input);
    const auto always_fail = [function = name(), i](const Step&) -> Tensors {
      fail(
          "{}: forward changed input {} in place, or memory that it shares, and did not return it, "
          "so its gradient is unknown; mark_dirty and return what forward changes, or change a "
          "clone",
          function, i);
    };
    // If its base was changed and returned, the view will take its history from that.
    if (std::ranges::any_of(modified,
                            [&](const Tensor& other) { return &other.impl() == root_of(input); })) {
      continue;
    }
    const Tensor proxy = input.detach();
    proxy.impl().history =
        make_builtin_node("UnknownWriteFunction", {&input, 1}, always_fail)->add_output(input);
    record_write(input, proxy);
  }
}

// Returns results[index], or an alias or copy of it, with this node as its history. Not for an
// input that forward changed.
Tensor FunctionNode::attach_result(TensorSpan results, size_t index) {
  const Tensor& result = results[index];
  const auto shares = [&](const Tensor& other) {
    return &other != &result && share_storage(other, result);
  };
  const auto* source = std::ranges::find_if(arguments_, shares);

  // Memory of an inner graph is copied: backward may differentiate that graph, and the caller may
  // write to the output.
  const auto is_inner = [&](const Kept& kept) {
    return share_storage(kept.tensor, result) && is_from_inner_graph(kept.tensor);
  };
  if (source == arguments_.end() &&
      (is_from_inner_graph(result) || std::ranges::any_of(kept_, is_inner))) {
    Tensor output = detached_copy(result);
    output.impl().history = {shared_from_this(), index};
    return output;
  }

  // The usual case is a new tensor that nothing else refers to, which can take the history itself.
  const bool is_view = source != arguments_.end() || result.impl().history.node ||
                       std::ranges::any_of(results, shares);
  if (!is_view && !result.impl().base && !result.impl().is_number) {
    result.impl().history = {shared_from_this(), index};
    return result;
  }

  // Otherwise an alias takes it, so that the result keeps its own. If the memory is shared, the
  // alias is a view that accepts no recorded write, since that would bypass the user's backward.
  Tensor output = alias_of(result);
  output.impl().is_number = false;
  output.impl().history = {shared_from_this(), index};
  if (is_view) {
    set_base(output, source != arguments_.end() ? *source : result);
    output.impl().view_origin = std::make_shared<const std::string>("was returned by " + name());
  }
  return output;
}

// Makes `results` this node's outputs. `returned` starts as a copy of them; an element is replaced
// where the caller must get another tensor.
void FunctionNode::record_results(TensorSpan results, Tensors& returned) {
  const Tensors modified = modified_inputs_among(results);
  invalidate_changed_inputs(results, modified);
  for (const Tensor& result : results) describe_output(result);

  // Record the writes first, so that results which are views see their bases' final histories.
  for (const Tensor& input : modified) {
    const Tensor value = input.detach();
    if (is_differentiable(input)) {
      value.impl().history = {shared_from_this(), position_in(results, input).value()};
    }
    if (is_floating(input.dtype())) record_write(input, value);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    const bool is_recorded_write = contains(modified, result) && position_in(results, result) == i;
    if (!result.defined() || is_recorded_write) continue;
    if (is_differentiable(result)) {
      returned[i] = attach_result(results, i);
    } else if (result.impl().may_need_gradient()) {
      returned[i] = result.detach();
    }
  }
  for (const Tensor& output : returned) {
    if (output.defined() && output.impl().may_need_gradient()) mark_dependent(output);
  }
}

Tensors FunctionNode::finish(TensorSpan results) {
  check_dirty_marks(results);
  // Forward may have written through NumPy, which does not increment the version.
  for (const Tensor& input : dirty_) input.impl().storage->note_write();
  Tensors returned(results.begin(), results.end());
  if (is_recording_) {
    record_results(results, returned);
    save_kept(results, returned);
  }
  is_finished_ = true;
  arguments_.clear();
  dirty_.clear();
  non_differentiable_.clear();
  return returned;
}

void FunctionNode::adopt(const Tensor& result, TensorSpan tensors) {
  if (!is_floating(result.dtype()))
    fail("set_creator: a tensor of {} has no gradient", result.dtype());
  if (contains(tensors, result))
    fail("set_creator: a tensor cannot be its own input; return a clone");
  if (!is_finished_) connect(tensors);
  set_history(result, add_output(result));
  mark_dependent(result);
  if (result.impl().base) {
    result.impl().view_origin = std::make_shared<const std::string>("was returned by " + name());
  }
  // A Context may adopt several results. Only the first call saves its tensors.
  if (std::exchange(is_finished_, true)) return;
  arguments_ = Tensors(tensors.begin(), tensors.end());
  save_kept({&result, 1}, {&result, 1});
  arguments_.clear();
}

void FunctionNode::check_count(size_t returned, size_t arguments) const {
  if (returned == arguments) return;
  fail(
      "{}: backward returned {} gradient(s), but forward took {} argument(s); return one for "
      "each, and None where there is no gradient",
      name(), returned, arguments);
}

Tensors FunctionNode::backward(const Step& step) {
  // The user's backward may write to its gradients, so no other branch may share them.
  for (size_t i = 0; i < step.grads.size(); ++i) {
    Tensor& gradient = step.grads[i];
    if (gradient.defined()) {
      gradient = make_exclusive(std::move(gradient));
    } else if (materializes_grads) {
      gradient = to_device(zeros(outputs[i].shape, outputs[i].dtype), *outputs[i].device);
    }
  }
  // A once_differentiable backward also depends on its incoming gradients, so its guard needs their
  // histories. Take them now, before it can write to them.
  std::vector<Edge> guarded_edges;
  if (is_grad_enabled()) {
    for (const Tensor& gradient : step.grads) {
      if (gradient.defined()) guarded_edges.push_back(history_of(gradient));
    }
  }
  Tensors gradients = call_user_backward(step);
  step.grads.clear();
  // The Function may keep a tensor that it returns, and write to it in a later call.
  for (size_t i = 0; i < gradients.size(); ++i) {
    gradients[i] = step.needs[i] ? make_exclusive(std::move(gradients[i])) : Tensor();
  }
  if (is_grad_enabled()) guard_second_derivative(gradients, std::move(guarded_edges), "backward");
  return gradients;
}

// For the results of a recorded call of backward or jvp: makes a derivative that would lack a term
// an error. `sources` are the histories of the gradients or tangents that the method was given.
void FunctionNode::guard_second_derivative(Tensors& results, std::vector<Edge> sources,
                                           std::string_view method) const {
  if (is_once_differentiable) {
    sources.insert(sources.end(), inputs.begin(), inputs.end());
    forbid_differentiation(
        results, sources,
        name() + ": its backward is marked once_differentiable, so it has no second derivative");
  } else if (has_read_intermediate_) {
    forbid_differentiation(
        results, inputs,
        fmt::format(
            "{0}: the second derivative is unknown, because {1} reads a tensor that forward "
            "computed without recording how; compute it again in {1} from the saved inputs, "
            "or return it from forward as a further output",
            name(), method));
  }
}

}  // namespace upslope::autograd
