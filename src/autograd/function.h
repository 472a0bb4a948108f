// The node of a custom Function, in C++ or in Python. The user's code is opaque to autograd, so
// this class works out afterwards what forward did to its arguments. Where the gradient cannot be
// right, it arranges for an error rather than a wrong number.
#pragma once

#include <atomic>

#include "autograd/node.h"

namespace upslope::autograd {

// Puts a guard node on `gradients`, with `guarded_edges` as extra inputs. A later pass fails with
// `reason` if it needs a gradient along one of those, and otherwise goes through unchanged.
void forbid_differentiation(Tensors& gradients, std::span<const Edge> guarded_edges,
                            std::string reason);

// To apply a Function: begin(), run the user's forward with grad mode off, then finish(). A
// subclass supplies run_backward().
class FunctionNode : public Node {
 public:
  // Connects the node and notes the inputs' versions. An undefined tensor stands for an argument
  // that is not a tensor.
  void begin(Tensors arguments);
  // Takes forward's results, with undefined tensors for those that are not tensors. Returns the
  // tensors to give to the caller, which have this node as their history.
  Tensors finish(TensorSpan results);
  // result.set_creator(), which replaces begin() and finish() for a Context that was filled by
  // hand. Makes `result` an output of this node, computed from `tensors`.
  void adopt(const Tensor& result, TensorSpan tensors);

  // False once begin() has found that no gradient is needed.
  bool is_recording() const { return is_recording_; }
  bool needs_gradient(size_t input) const { return input < inputs.size() && inputs[input].node; }
  bool is_finished() const { return is_finished_; }

  // A tensor that forward has given to its Context. It becomes a SavedTensor only when forward
  // returns, since only then is it known whether it is an output.
  struct Kept {
    Tensor tensor;
    // Kept by name, as an attribute is, rather than by save_for_backward.
    bool is_named = false;
    // The version of its storage when the Context received it.
    uint64_t version = tensor.defined() ? tensor.impl().storage->version() : 0;
  };
  // Only during forward. Returns the slot to pass to read() and release().
  size_t keep(Kept kept);
  // Throws if the tensor was changed or released. Within one call of backward, every read of a slot
  // returns the same tensor object.
  Tensor read(size_t slot) const;
  void release(size_t slot);
  // Notes that backward has read a tensor that depends on the inputs but has no history to say how.
  // A second derivative through this node is then an error.
  void note_unrecorded_read() const { has_read_intermediate_ = true; }

  // Whether the tensor shares a storage with one of forward's inputs. Only during forward.
  bool lies_in_input(const Tensor& tensor) const;

  // ctx.mark_dirty() and ctx.mark_non_differentiable().
  void note_dirty(const Tensor& input) { dirty_.push_back(input); }
  void note_non_differentiable(const Tensor& output) { non_differentiable_.push_back(output); }

  Tensors backward(const Step& step) final;
  void release_saved() override;
  // Stands for backward() in the first pass of forward mode; see forward_mode.h.
  Tensors linearize(const Step& step);

  bool materializes_grads = true;  // an unused output's gradient arrives as zeros
  bool is_once_differentiable = false;

 protected:
  // Runs the user's backward, which may write to step.grads. Returns one gradient for each input.
  virtual Tensors run_backward(const Step& step) = 0;
  // Returns a tangent for each output. step.grads has those of the inputs, and may be written to.
  // By default this differentiates backward, and throws if that would give a wrong answer.
  virtual Tensors run_jvp(const Step& step);
  // Throws unless backward returned as many gradients as forward took arguments.
  void check_count(size_t returned, size_t arguments) const;

 private:
  // What is known of a saved tensor beyond its values and history.
  struct SavedInfo {
    // Forward computed it from the inputs, unrecorded; see note_unrecorded_read().
    bool is_intermediate = false;
    // State of the Function's own, such as a counter: backward may write to it, and a later pass
    // sees the new values.
    bool is_mutable = false;
    // A leaf that is not an input, such as a weight that forward reached by itself. Backward may
    // differentiate with respect to it.
    bool is_leaf = false;
    // The tensor itself, in the cases where backward must get it rather than an alias or a copy.
    Tensor keep_alive;
  };
  class BackwardCall;

  // The end of forward, in function.cpp.
  bool was_changed(size_t input) const;
  bool is_from_inner_graph(const Tensor& tensor) const;
  bool is_differentiable(const Tensor& result) const;
  void check_dirty_marks(TensorSpan results) const;
  Tensors modified_inputs_among(TensorSpan results) const;
  void invalidate_changed_inputs(TensorSpan results, TensorSpan modified) const;
  Tensor attach_result(TensorSpan results, size_t index);
  void record_results(TensorSpan results, Tensors& returned);

  Tensors jvp(const Step& step);
  void guard_second_derivative(Tensors& results, std::vector<Edge> sources,
                               std::string_view method) const;

  // The saved tensors, in function_context.cpp.
  bool lies_in_input_where(const Tensor& tensor, FunctionRef<bool(size_t input)> condition) const;
  void save_kept(TensorSpan results, TensorSpan returned);
  SavedTensor::State saved_state(size_t slot) const override;
  Tensor unpack(size_t slot) const;
  Tensors call_user_backward(const Step& step);

  bool is_recording_ = true;
  bool is_finished_ = false;
  mutable std::atomic<bool> has_read_intermediate_ = false;
  SmallVector<SavedInfo, 2> saved_info_;  // one for each element of `saved`

  // These are needed only until forward has returned.
  Tensors arguments_;
  SmallVector<uint64_t, 3> input_versions_;
  SmallVector<Kept, 3> kept_;
  std::vector<Tensor> dirty_;
  std::vector<Tensor> non_differentiable_;
};

}  // namespace upslope::autograd
