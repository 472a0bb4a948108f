// The gradient formulas of the built-in operators. Every primitive that has a gradient needs one. A
// composite needs none, since its body is recorded, but may have one for speed or accuracy.
//
// A formula runs the forward call and records a node whose backward is a lambda:
//
//   Tensors differentiate_reshape(const Call& call) {
//     return call.record("ReshapeFunction", call.run(), /*saved=*/{}, [](const Step& step) {
//       return Tensors{reshape(step.grad(), step.input_shape(0))};
//     });
//   }
//
// The lambda must get tensors from step.saved() and never capture them, or writes to them would go
// undetected. It must use ordinary operators, so that it can be differentiated in turn.
#pragma once

#include <map>

#include "autograd/history.h"

namespace upslope::autograd {

// An operator call that must be recorded.
struct Call {
  const Op& op;
  TensorSpan inputs;
  const Attrs& attrs;

  // Computes the outputs, with no history.
  Tensors run() const;
  // For `saved`: inputs[operand] if inputs[input] requires a gradient, else undefined. In x @ w,
  // only w's gradient reads x, so x is saved as if_needed_by(1, 0).
  Tensor if_needed_by(size_t input, size_t operand) const {
    return history_of(inputs[input]).node ? inputs[operand] : Tensor();
  }

  // Records a node as the history of `outputs`, and returns them. `saved` may hold inputs, outputs
  // and other tensors; `backward` reads saved[i] as step.saved(i). Only floating outputs join the
  // node, so step.grads has no entry for the others.
  template <typename Backward>
  Tensors record(const char* name, Tensors outputs, const Tensors& saved, Backward backward) const {
    attach(*make_builtin_node(name, inputs, std::move(backward)), outputs, saved);
    return outputs;
  }

 private:
  void attach(Node& node, const Tensors& outputs, const Tensors& saved) const;
};

using Formula = Tensors (*)(const Call& call);
using Formulas = std::map<const Op*, Formula>;

// Each adds the formulas of one *_gradients.cpp file to the table.
void add_linalg_gradients(Formulas& formulas);
void add_loss_gradients(Formulas& formulas);
void add_movement_gradients(Formulas& formulas);
void add_normalization_gradients(Formulas& formulas);
void add_product_gradients(Formulas& formulas);
void add_recurrent_gradients(Formulas& formulas);
void add_reduction_gradients(Formulas& formulas);
void add_sampling_gradients(Formulas& formulas);
void add_softmax_gradients(Formulas& formulas);
void add_special_gradients(Formulas& formulas);
void add_window_gradients(Formulas& formulas);

}  // namespace upslope::autograd
