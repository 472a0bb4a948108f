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

  // Returns the slot to read it from.
  size_t keep(const Tensor& tensor);
  Tensor read(size_t slot) const;
  // Says that backward uses a tensor whose dependence on the inputs has no history.
  void note_unrecorded_read() const { has_read_intermediate_ = true; }
  // Whether that is the storage of one of forward's inputs.
  bool is_input_storage(const Storage& storage) const;

  void note_dirty(const Tensor& input) { dirty_.push_back(input); }
  void note_non_differentiable(const Tensor& output) { constants_.push_back(output); }

  Tensors backward(const Step& step) final;

  bool materializes_grads = true;
  bool is_once_differentiable = false;

 protected:
  // The user's backward, which may write to the gradients. Gives one result for each input.
  virtual Tensors run_backward(const Step& step) = 0;
  void check_count(size_t returned, size_t arguments) const;

 private:
  bool was_changed(size_t input) const;
  void check_dirty_marks(TensorSpan results) const;
  void disown_changed_inputs(TensorSpan results, TensorSpan rewritten) const;
  Tensor attach_result(TensorSpan results, size_t index);
  void classify_kept(TensorSpan results, TensorSpan delivered);

  bool is_recording_ = true;
  bool is_finished_ = false;
  mutable std::atomic<bool> has_read_intermediate_ = false;
  // These last only through forward.
  Tensors arguments_;
  SmallVector<uint64_t, 3> versions_;
  Tensors kept_;
  std::vector<Tensor> dirty_;
  std::vector<Tensor> constants_;
};

}  // namespace upslope::autograd
