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

// Even a result made of constants, as a straight-through sign is, now has a derivative.
void mark_dependent(const Tensor& output) {
  output.impl().storage->is_independent.store(false, std::memory_order_relaxed);
}

const TensorImpl* root_of(const Tensor& tensor) {
  return tensor.impl().base ? tensor.impl().base.get() : &tensor.impl();
}

// Gives `gradients` a history that fails with `reason` if a pass needs to go on to `sources`.
// Passes that need nothing from those go through as usual.
void forbid_differentiation(Tensors& gradients, std::span<const Edge> sources, std::string reason) {
  const size_t count = gradients.size();
  const auto guard = [count, reason = std::move(reason)](const Step& step) {
    if (std::ranges::count(step.needs.subspan(count), true) > 0) throw Error(reason);
    Tensors passed = step.grads;
    passed.resize(step.needs.size());
    return passed;
  };
  const auto node = make_builtin("NotTwiceDifferentiable", gradients, guard);
  node->inputs.append(sources.begin(), sources.end());
  for (Tensor& gradient : gradients) {
    Edge history = node->add_output(gradient);
    if (!gradient.defined() || !is_floating(gradient.dtype())) continue;
    gradient = copy_of(gradient);
    gradient.impl().history = std::move(history);
  }
}

}  // namespace

void FunctionNode::begin(Tensors arguments) {
  arguments_ = std::move(arguments);
  const Tensors& tensors = arguments_;
  is_recording_ = is_grad_enabled() && std::ranges::any_of(tensors, [](const Tensor& tensor) {
                    return tensor.defined() && history_of(tensor).node;
                  });
  if (!is_recording_) return;
  connect(tensors);
  for (const Tensor& tensor : tensors) {
    versions_.push_back(tensor.defined() ? tensor.impl().storage->version() : 0);
  }
}

bool FunctionNode::lies_in_input(const Tensor& tensor) const {
  return any_shares_storage(arguments_, tensor);
}

bool FunctionNode::was_changed(size_t input) const {
  const Tensor& tensor = arguments_[input];
  if (!tensor.defined()) return false;
  if (contains(dirty_, tensor)) return true;
  // Of the inputs in one storage, a Function that marks any is trusted to have marked all.
  return tensor.impl().storage->version() != versions_[input] &&
         !any_shares_storage(dirty_, tensor);
}

void FunctionNode::check_dirty_marks(TensorSpan results) const {
  for (const Tensor& tensor : dirty_) {
    if (!contains(arguments_, tensor)) fail("{}: mark_dirty takes only inputs of forward", name());
    if (!contains(results, tensor))
      fail("{}: forward must return the input that it marks dirty", name());
  }
}

// No output carries the gradient of an input that was changed and not returned. So it gets a
// history that fails, which costs nothing unless the input is used again.
void FunctionNode::disown_changed_inputs(TensorSpan results, TensorSpan rewritten) const {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const Tensor& input = arguments_[i];
    if (!was_changed(i) || contains(results, input) || !root_of(input)->history.node) continue;
    check_recordable_write(name() + " changed an input in place", input);
    const auto refuse = [function = name(), i](const Step&) -> Tensors {
      fail(
          "{}: forward changed input {} in place, or memory that it shares, and did not return it, "
          "so its gradient is unknown; mark_dirty and return what forward changes, or change a "
          "clone",
          function, i);
    };
    // A changed tensor that is returned covers its own views.
    if (std::ranges::any_of(rewritten,
                            [&](const Tensor& other) { return &other.impl() == root_of(input); })) {
      continue;
    }
    const Tensor proxy = input.detach();
    proxy.impl().history =
        make_builtin("UnknownWriteFunction", {&input, 1}, refuse)->add_output(input);
    record_write(input, proxy);
  }
}

// For a result that is not a changed input.
Tensor FunctionNode::attach_result(TensorSpan results, size_t index) {
  const Tensor& result = results[index];
  const auto shares = [&](const Tensor& other) {
    return &other != &result && share_storage(other, result);
  };
  const auto* source = std::ranges::find_if(arguments_, shares);
  // The caller gets memory of its own, which it may change, and the inner graph stays whole.
  const auto is_inner = [&](const Kept& kept) {
    return share_storage(kept.tensor, result) && is_from_inner_graph(kept.tensor);
  };
  if (source == arguments_.end() &&
      (is_from_inner_graph(result) || std::ranges::any_of(kept_, is_inner))) {
    Tensor output = copy_of(result);
    output.impl().history = {shared_from_this(), index};
    return output;
  }
  const bool is_view = source != arguments_.end() || result.impl().history.node ||
                       std::ranges::any_of(results, shares);
  if (!is_view && !result.impl().base && !result.impl().is_number) {
    result.impl().history = {shared_from_this(), index};
    return result;
  }
  Tensor output = alias_of(result);
  output.impl().is_number = false;
  output.impl().history = {shared_from_this(), index};
  if (is_view) {
    set_base(output, source != arguments_.end() ? *source : result);
    output.impl().view_origin = std::make_shared<const std::string>("was returned by " + name());
  }
  return output;
}

bool FunctionNode::is_from_inner_graph(const Tensor& tensor) const {
  const Node* node = tensor.impl().history.node.get();
  return node != nullptr && node->sequence > sequence && !contains(arguments_, tensor);
}

Tensors FunctionNode::finish(TensorSpan results) {
  check_dirty_marks(results);
  // A write through NumPy leaves no trace but the mark.
  for (const Tensor& input : dirty_) input.impl().storage->note_write();
  Tensors delivered(results.begin(), results.end());
  if (is_recording_) {
    Tensors rewritten;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (!was_changed(i) || !contains(results, arguments_[i]) ||
          contains(rewritten, arguments_[i]))
        continue;
      check_recordable_write(name() + " changed an input in place", arguments_[i]);
      rewritten.push_back(arguments_[i]);
    }
    disown_changed_inputs(results, rewritten);
    for (const Tensor& result : results) describe_output(result);
    const auto is_constant = [&](const Tensor& result) {
      return !is_floating(result.dtype()) || contains(constants_, result);
    };
    // Writes first, so that the results that are views see their bases' final histories.
    for (const Tensor& input : rewritten) {
      const Tensor value = input.detach();
      if (!is_constant(input))
        value.impl().history = {shared_from_this(), position_in(results, input).value()};
      if (is_floating(input.dtype())) record_write(input, value);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& result = results[i];
      if (!result.defined() || (contains(rewritten, result) && position_in(results, result) == i))
        continue;
      if (!is_constant(result)) {
        delivered[i] = attach_result(results, i);
      } else if (result.impl().may_need_gradient()) {
        delivered[i] = result.detach();
      }
    }
    for (const Tensor& output : delivered) {
      if (output.defined() && output.impl().may_need_gradient()) mark_dependent(output);
    }
    save_kept(results, delivered);
  }
  is_finished_ = true;
  arguments_.clear();
  dirty_.clear();
  constants_.clear();
  return delivered;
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
  for (size_t i = 0; i < step.grads.size(); ++i) {
    Tensor& gradient = step.grads[i];
    if (gradient.defined()) {
      gradient = make_exclusive(std::move(gradient));
    } else if (materializes_grads) {
      gradient = to_device(zeros(to_shape(outputs[i].sizes), outputs[i].dtype), *outputs[i].device);
    }
  }
  std::vector<Edge> sources;
  if (is_grad_enabled()) {
    for (const Tensor& gradient : step.grads) {
      if (gradient.defined()) sources.push_back(history_of(gradient));
    }
  }
  Tensors gradients = run_backward_with_reads(step);
  step.grads.clear();
  // The Function may keep a tensor that it returns, and write to it in a later call.
  for (size_t i = 0; i < gradients.size(); ++i) {
    gradients[i] = step.needs[i] ? make_exclusive(std::move(gradients[i])) : Tensor();
  }
  if (!is_grad_enabled()) return gradients;
  if (is_once_differentiable) {
    sources.insert(sources.end(), inputs.begin(), inputs.end());
    forbid_differentiation(
        gradients, sources,
        name() + ": its backward is marked once_differentiable, so it has no second derivative");
  } else if (has_read_intermediate_) {
    forbid_differentiation(
        gradients, inputs,
        name() +
            ": its backward reads a tensor that forward computed, and how that depends on the "
            "inputs was not recorded, so the second derivative is unknown; compute it again in "
            "backward from the saved inputs, or return it from forward as a further output");
  }
  return gradients;
}

}  // namespace upslope::autograd
