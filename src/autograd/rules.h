// The gradients of the built-in operators. A composite with no rule is differentiated by its body.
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
  // Input `kept` if input `needed` needs a gradient, else undefined.
  Tensor keep_for(size_t needed, size_t kept) const {
    return history_of(inputs[needed]).node ? inputs[kept] : Tensor();
  }

  // Gives the outputs their history, and returns them. Step::saved numbers `saved`, which may
  // hold inputs and outputs.
  template <typename Backward>
  Tensors record(const char* name, Tensors outputs, const Tensors& saved, Backward backward) const {
    attach(*make_builtin(name, inputs, std::move(backward)), outputs, saved);
    return outputs;
  }

 private:
  void attach(Node& node, const Tensors& outputs, const Tensors& saved) const;
};

using Rule = Tensors (*)(const Call& call);
using Rules = std::map<const Op*, Rule>;

// Each adds its family.
void add_layer_rules(Rules& rules);
void add_loss_rules(Rules& rules);
void add_movement_rules(Rules& rules);
void add_reduction_rules(Rules& rules);

}  // namespace upslope::autograd
