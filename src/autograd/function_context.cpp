// The tensors that a Function's forward keeps for its backward. Each is read back with the history
// that it had: an input's own, this node's for an output, none for a detached tensor. Inputs and
// outputs are recognised by identity, not by memory, so x.detach() is not taken for x.
#include "autograd/function.h"
#include "autograd/history.h"
#include "autograd/identity.h"
#include "core/error.h"

namespace upslope::autograd {

// The state of one running call of a Function's backward: the saved tensors that it has read. It is
// not stored in the node, since several threads or nested passes may run one node at once.
class FunctionNode::BackwardCall {
 public:
  explicit BackwardCall(const FunctionNode& node)
      : tensors(node.saved.size()), node_(node), outer_(std::exchange(current, this)) {}
  BackwardCall(const BackwardCall&) = delete;
  BackwardCall& operator=(const BackwardCall&) = delete;
  ~BackwardCall() {
    for (size_t slot = 0; slot < uncounted_.size(); ++slot) restore_save_count(slot);
    current = outer_;
  }

  // This thread's innermost call, if it is a call of that node; else null.
  static BackwardCall* of(const FunctionNode& node) {
    return current != nullptr && &current->node_ == &node ? current : nullptr;
  }

  // Fills a slot with a tensor that backward may write to, even through NumPy. NumPy gets saved
  // memory read-only, so this save is taken out of Storage::saves until the call ends.
  void set_writable(size_t slot, Tensor tensor) {
    uncounted_.resize(tensors.size());
    if (const auto& storage = tensor.impl().storage; storage->saves > 0) {
      --storage->saves;
      uncounted_[slot] = storage;
    }
    tensors[slot] = std::move(tensor);
  }

  void release(size_t slot) {
    if (slot < uncounted_.size()) restore_save_count(slot);
    tensors[slot] = {};
  }

  Tensors tensors;  // by slot; undefined until read

 private:
  void restore_save_count(size_t slot) {
    if (uncounted_[slot]) ++std::exchange(uncounted_[slot], nullptr)->saves;
  }

  static inline thread_local BackwardCall* current = nullptr;
  const FunctionNode& node_;
  BackwardCall* outer_;
  std::vector<std::shared_ptr<Storage>> uncounted_;  // by slot; those whose `saves` was lowered
};

size_t FunctionNode::keep(Kept kept) {
  if (is_finished_) {
    fail("{}: tensors can be saved only during forward; keep this one as an attribute", name());
  }
  kept_.push_back(std::move(kept));
  return kept_.size() - 1;
}

// Like lies_in_input(), but counts only the inputs that meet the condition.
bool FunctionNode::lies_in_input_where(const Tensor& tensor,
                                       FunctionRef<bool(size_t input)> condition) const {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (share_storage(arguments_[i], tensor) && condition(i)) return true;
  }
  return false;
}

// Turns each Kept into a SavedTensor, and decides which history it is read back with. `results` are
// what forward returned, and `returned` what the caller gets for them.
void FunctionNode::save_kept(TensorSpan results, TensorSpan returned) {
  const auto requires_grad = [&](size_t input) { return needs_gradient(input); };
  const auto is_unchanged = [&](size_t input) { return !was_changed(input); };
  saved.reserve(kept_.size());
  saved_info_.resize(kept_.size());
  for (const auto& [tensor, is_named, version] : kept_) {
    SavedInfo& info = saved_info_[saved.size()];
    SavedTensor& slot = saved.emplace_back(tensor);
    if (!tensor.defined()) continue;
    const Storage& storage = *tensor.impl().storage;
    const bool aliases_grad_input = lies_in_input_where(tensor, requires_grad);
    // Forward kept an input and then changed it without mark_dirty. Backward might expect the old
    // values or the new ones, so reading it is an error.
    if (aliases_grad_input && storage.version() != version && !any_shares_storage(dirty_, tensor))
      slot.mark_changed();

    const std::optional<size_t> input = position_in(arguments_, tensor);
    const std::optional<size_t> output = position_in(results, tensor);
    const bool is_input = input && is_unchanged(*input);
    // An output has this node as its history, unless it belongs to an inner graph.
    if (output && !is_input && returned[*output].requires_grad() &&
        (is_same(returned[*output], tensor) || !is_from_inner_graph(tensor))) {
      slot.own_output = output;
      continue;
    }
    // An input has the history that it had when forward began.
    if (is_input && needs_gradient(*input)) {
      slot.history = inputs[*input];
      continue;
    }

    // Any other tensor keeps its own history, which is usually none. That is harmless for a
    // constant, whose derivative is zero anyway. An alias of an unchanged input that requires no
    // gradient counts as one. Anything else may depend on the inputs, with no record of how.
    slot.history = history_of(tensor);
    const bool lies_in_output = any_shares_storage(returned, tensor);
    const bool is_constant = !is_floating(tensor.dtype()) || storage.is_independent ||
                             (!aliases_grad_input && lies_in_input_where(tensor, is_unchanged));
    info.is_intermediate = !is_constant;
    info.is_leaf = slot.history.node && slot.history.node->is_leaf();
    info.is_mutable = is_named && !slot.history.node && !aliases_grad_input && !lies_in_output;
    if (info.is_leaf || (info.is_mutable && storage.has_outside_writers()))
      info.keep_alive = tensor;
  }
  kept_.clear();
}

// Stricter than for a built-in operator: a write after the tensor has moved counts as a change too.
SavedTensor::State FunctionNode::saved_state(size_t slot) const {
  const SavedTensor::State state = saved[slot].state();
  const bool is_readable = state == SavedTensor::State::readable;
  return is_readable && saved[slot].was_changed_after_move() ? SavedTensor::State::changed : state;
}

// Reads a slot, bypassing the running call's cache.
Tensor FunctionNode::unpack(size_t slot) const {
  const std::lock_guard lock(saved_mutex_);
  const SavedInfo& info = saved_info_[slot];
  Tensor value = read_saved(slot, /*with_history=*/true);
  if (!info.is_leaf && !info.is_mutable) return value;
  // A gradient or a write must reach the original tensor. If a copy was saved, because NumPy shares
  // the memory, return the original as long as it has the same values.
  Tensor original = saved[slot].original();
  if (!original.defined() || is_same(original, value)) return value;
  if (fingerprint(original) == fingerprint(value)) return original;
  if (info.is_leaf) fail_changed(saved[slot]);
  return value;
}

Tensor FunctionNode::read(size_t slot) const {
  if (slot < kept_.size()) return kept_[slot].tensor;  // forward is still running
  if (saved_info_[slot].is_intermediate) note_unrecorded_read();
  BackwardCall* const call = BackwardCall::of(*this);
  if (call == nullptr) return unpack(slot);
  if (!call->tensors[slot].defined()) call->tensors[slot] = unpack(slot);
  return call->tensors[slot];
}

// Calls run_backward(), and lets it write to the mutable saved tensors.
Tensors FunctionNode::call_user_backward(const Step& step) {
  BackwardCall call(*this);
  // Read them all first. Tensors in one storage share a version, so a write to one would make the
  // others look changed.
  for (size_t slot = 0; slot < saved_info_.size(); ++slot) {
    const std::lock_guard lock(saved_mutex_);
    if (saved_info_[slot].is_mutable && saved_state(slot) == SavedTensor::State::readable) {
      call.set_writable(slot, unpack(slot));
    }
  }
  Tensors gradients = run_backward(step);
  // Save them again at their new versions, for a later pass.
  const std::lock_guard lock(saved_mutex_);
  for (size_t slot = 0; slot < saved_info_.size(); ++slot) {
    if (saved_info_[slot].is_mutable && call.tensors[slot].defined())
      saved[slot] = SavedTensor(call.tensors[slot]);
  }
  return gradients;
}

void FunctionNode::release(size_t slot) {
  if (slot < kept_.size()) {
    kept_[slot].tensor = {};
    return;
  }
  if (BackwardCall* call = BackwardCall::of(*this)) call->release(slot);
  const std::lock_guard lock(saved_mutex_);
  saved[slot].release();
  saved_info_[slot].is_mutable = false;
  saved_info_[slot].keep_alive = {};
}

void FunctionNode::release_saved() {
  for (size_t slot = 0; slot < saved.size(); ++slot) release(slot);
}

}  // namespace upslope::autograd
