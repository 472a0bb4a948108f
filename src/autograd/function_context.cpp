// What a Function keeps for its backward. Each tensor comes back as it went in: an input or an
// output is known by identity, never by the memory that it shares.
#include "autograd/function.h"
#include "autograd/history.h"
#include "autograd/identity.h"
#include "core/error.h"

namespace upslope::autograd {

// The tensors that one call of a Function's backward has read.
class FunctionNode::Reads {
 public:
  explicit Reads(const FunctionNode& reader)
      : node(reader), tensors(reader.saved.size()), outer_(std::exchange(current, this)) {}
  Reads(const Reads&) = delete;
  Reads& operator=(const Reads&) = delete;
  ~Reads() {
    for (size_t slot = 0; slot < lent_.size(); ++slot) end_loan(slot);
    current = outer_;
  }

  // Null unless this thread is in that node's backward.
  static Reads* of(const FunctionNode& reader) {
    return current != nullptr && &current->node == &reader ? current : nullptr;
  }

  // Until the call ends, the node's own save does not keep NumPy from writing to the tensor.
  void lend(size_t slot, Tensor scratch) {
    lent_.resize(tensors.size());
    if (const auto& storage = scratch.impl().storage; storage->saves > 0) {
      --storage->saves;
      lent_[slot] = storage;
    }
    tensors[slot] = std::move(scratch);
  }

  void forget(size_t slot) {
    if (slot < lent_.size()) end_loan(slot);
    tensors[slot] = {};
  }

  const FunctionNode& node;
  Tensors tensors;

 private:
  void end_loan(size_t slot) {
    if (lent_[slot]) ++std::exchange(lent_[slot], nullptr)->saves;
  }

  static inline thread_local Reads* current = nullptr;
  Reads* outer_;
  std::vector<std::shared_ptr<Storage>> lent_;
};

size_t FunctionNode::keep(Kept kept) {
  if (is_finished_) {
    fail("{}: tensors can be saved only during forward; keep this one as an attribute", name());
  }
  kept_.push_back(std::move(kept));
  return kept_.size() - 1;
}

void FunctionNode::save_kept(TensorSpan results, TensorSpan delivered) {
  const auto is_unchanged = [&](size_t input) { return versions_.empty() || !was_changed(input); };
  const auto lies_in = [&](const Tensor& tensor, const auto& picks_input) {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (share_storage(arguments_[i], tensor) && picks_input(i)) return true;
    }
    return false;
  };
  saved.reserve(kept_.size());
  roles_.resize(kept_.size());
  for (const auto& [tensor, is_named, version] : kept_) {
    Role& role = roles_[saved.size()];
    SavedTensor& slot = saved.emplace_back(tensor);
    if (!tensor.defined()) continue;
    const Storage& storage = *tensor.impl().storage;
    const bool lies_in_differentiated =
        lies_in(tensor, [&](size_t i) { return needs_gradient(i); });
    // Nothing says whether backward expects such an input's old values or its new ones.
    if (lies_in_differentiated && storage.version() != version &&
        !any_shares_storage(dirty_, tensor))
      slot.mark_changed();

    const std::optional<size_t> input = position_in(arguments_, tensor);
    const std::optional<size_t> output = position_in(results, tensor);
    const bool is_input = input && is_unchanged(*input);
    if (output && !is_input && delivered[*output].requires_grad() &&
        (is_same(delivered[*output], tensor) || !is_from_inner_graph(tensor))) {
      slot.output = output;
      continue;
    }
    if (is_input && needs_gradient(*input)) {
      slot.history = inputs[*input];
      continue;
    }

    slot.history = history_of(tensor);
    const bool lies_in_output = any_shares_storage(delivered, tensor);
    const bool is_constant = !is_floating(tensor.dtype()) || storage.is_independent ||
                             (!lies_in_differentiated && lies_in(tensor, is_unchanged));
    role.is_intermediate = !is_constant;
    role.is_leaf = slot.history.node && slot.history.node->is_leaf();
    role.is_scratch = is_named && !slot.history.node && !lies_in_differentiated && !lies_in_output;
    if (role.is_leaf || (role.is_scratch && storage.has_outside_writers())) role.held = tensor;
  }
  kept_.clear();
}

Tensor FunctionNode::read_first(size_t slot) const {
  const std::lock_guard lock(saved_mutex_);
  const Role& role = roles_[slot];
  Tensor value = read_saved(slot, true);
  if (saved[slot].was_changed_elsewhere()) refuse_changed(saved[slot]);
  if (!role.is_leaf && !role.is_scratch) return value;
  // A gradient or a write must reach the tensor itself, even where a copy of it was saved.
  Tensor original = saved[slot].original();
  if (!original.defined() || is_same(original, value)) return value;
  if (fingerprint(original) == fingerprint(value)) return original;
  if (role.is_leaf) refuse_changed(saved[slot]);
  return value;
}

Tensor FunctionNode::read(size_t slot) const {
  if (slot < kept_.size()) return kept_[slot].tensor;
  if (roles_[slot].is_intermediate) note_unrecorded_read();
  Reads* const reads = Reads::of(*this);
  if (reads == nullptr) return read_first(slot);
  if (!reads->tensors[slot].defined()) reads->tensors[slot] = read_first(slot);
  return reads->tensors[slot];
}

Tensors FunctionNode::run_backward_with_reads(const Step& step) {
  Reads reads(*this);
  // Scratch is checked before backward starts, since a write to one may change its neighbours'
  // version.
  for (size_t slot = 0; slot < roles_.size(); ++slot) {
    const std::lock_guard lock(saved_mutex_);
    if (roles_[slot].is_scratch && saved[slot].fault() == SavedTensor::Fault::none &&
        !saved[slot].was_changed_elsewhere()) {
      reads.lend(slot, read_first(slot));
    }
  }
  Tensors gradients = run_backward(step);
  const std::lock_guard lock(saved_mutex_);
  for (size_t slot = 0; slot < roles_.size(); ++slot) {
    if (roles_[slot].is_scratch && reads.tensors[slot].defined())
      saved[slot] = SavedTensor(reads.tensors[slot]);
  }
  return gradients;
}

void FunctionNode::release(size_t slot) {
  if (slot < kept_.size()) {
    kept_[slot].tensor = {};
    return;
  }
  if (Reads* reads = Reads::of(*this)) reads->forget(slot);
  const std::lock_guard lock(saved_mutex_);
  saved[slot].release();
  roles_[slot].is_scratch = false;
  roles_[slot].held = {};
}

void FunctionNode::release_saved() {
  for (size_t slot = 0; slot < saved.size(); ++slot) release(slot);
}

}  // namespace upslope::autograd
