// unrolled_steps() on the CPU, and its gradient, each as one kernel that loops over time.
//
// A loop of operators would pack the weights and prepare its kernels again in each step, and its
// backward would compute a gradient of the weights' whole size there. Here all that is done once.
#pragma once

#include "ops/recurrent/recurrent.h"

namespace upslope {

// Inputs: x, both weights, both biases, and the state. Attributes: kind, batch_sizes, is_reversed.
// It exists for its gradient formula, and no graph holds it.
extern const Op kRecurrenceOp;

// One call of that operator. The cell has biases and no projection, and all the tensors are
// float32, or all float64.
struct Recurrence {
  RecurrentCell cell;
  Tensor x;
  Tensors state;
  Steps steps;

  static Recurrence of(TensorSpan inputs, const Attrs& attrs);
  Tensors call() const;

  // Unrecorded. If `kept` is not null, it receives what backward needs.
  Tensors forward(Tensors* kept) const;
  // Unrecorded. Returns the gradients of the inputs in `needs`. Those of the results may be
  // undefined.
  Tensors backward(TensorSpan kept, TensorSpan gradients, std::span<const bool> needs) const;
};

}  // namespace upslope
