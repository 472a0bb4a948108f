// What Functions share, in C++ and in Python: the checks that keep a user's gradient from going
// wrong silently.
#pragma once

#include <atomic>

#include "autograd/node.h"

namespace upslope::autograd {

// Use: begin(), run the user's forward with recording off, then finish().
class FunctionNode : public Node {
 public:
  // An undefined input stands for an argument that is not a tensor.
  void begin(Tensors arguments);
  // Returns what the caller gets in place of `results`, in which non-tensors are undefined.
  Tensors finish(TensorSpan results);
  // For a Context that was filled by hand: makes `result` an output, computed from `tensors`.
  void adopt(const Tensor& result, TensorSpan tensors);

  // False once begin() has found that no gradient is needed.
  bool is_recording() const { return is_recording_; }
  bool needs_gradient(size_t input) const { return input < inputs.size() && inputs[input].node; }
  bool is_finished() const { return is_finished_; }

  // What a Context keeps is saved when forward returns.
  struct Kept {
    Tensor tensor;
    // Kept by name, as an attribute is, rather than by save_for_backward.
    bool is_named = false;
    // Of its storage, when the Context was given it.
    uint64_t version = tensor.defined() ? tensor.impl().storage->version() : 0;
  };
  // Returns the slot to read it from.
  size_t keep(Kept kept);
  // In one call of backward, each read of a slot gives the same tensor.
  Tensor read(size_t slot) const;
  void release(size_t slot);
  // Says that backward uses a tensor whose dependence on the inputs has no history.
  void note_unrecorded_read() const { has_read_intermediate_ = true; }

  // Whether it shares memory with one of forward's inputs.
  bool lies_in_input(const Tensor& tensor) const;

  void note_dirty(const Tensor& input) { dirty_.push_back(input); }
  void note_non_differentiable(const Tensor& output) { constants_.push_back(output); }

  Tensors backward(const Step& step) final;
  void release_saved() override;

  bool materializes_grads = true;
  bool is_once_differentiable = false;

 protected:
  // The user's backward, which may write to the gradients. Gives one result for each input.
  virtual Tensors run_backward(const Step& step) = 0;
  void check_count(size_t returned, size_t arguments) const;

 private:
  // What is known of a saved tensor beyond its values and history.
  struct Role {
    // Made from the inputs in a way that was not recorded.
    bool is_intermediate = false;
    // Backward may write to it, and a later pass sees that.
    bool is_scratch = false;
    // A leaf other than an input. Backward may look for a gradient in it.
    bool is_leaf = false;
    // Keeps a tensor alive where an alias or a copy would not do.
    Tensor held;
  };
  class Reads;

  bool was_changed(size_t input) const;
  void check_dirty_marks(TensorSpan results) const;
  void disown_changed_inputs(TensorSpan results, TensorSpan rewritten) const;
  Tensor attach_result(TensorSpan results, size_t index);
  bool is_from_inner_graph(const Tensor& tensor) const;
  void save_kept(TensorSpan results, TensorSpan delivered);
  Tensor read_first(size_t slot) const;
  Tensors run_backward_with_reads(const Step& step);

  bool is_recording_ = true;
  bool is_finished_ = false;
  mutable std::atomic<bool> has_read_intermediate_ = false;
  SmallVector<Role, 2> roles_;
  // These last only through forward.
  Tensors arguments_;
  SmallVector<uint64_t, 3> versions_;
  SmallVector<Kept, 3> kept_;
  std::vector<Tensor> dirty_;
  std::vector<Tensor> constants_;
};

}  // namespace upslope::autograd
