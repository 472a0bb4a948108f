// The gradient of a recurrent layer.
#include "autograd/gradients.h"
#include "ops/recurrent/recurrence.h"
#include "upslope/autograd.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// The kernels record nothing, so a pass that is itself recorded runs the layer again, unrolled.
Tensors recorded_recurrence_gradients(const Step& step, Tensors inputs, const Attrs& attrs) {
  Tensors wanted;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // A copy, since one input may have been computed from another.
    inputs[i] = step.needs[i] ? clone(inputs[i]) : inputs[i];
    if (step.needs[i]) wanted.push_back(inputs[i]);
  }
  const auto [cell, x, state, steps] = Recurrence::of(inputs, attrs);
  const Tensors results = unrolled_steps(cell, x, state, steps);
  Tensors outputs;
  BackwardOptions options{.create_graph = true, .allow_unused = true};
  for (size_t i = 0; i < results.size(); ++i) {
    if (!step.grads[i].defined() || !results[i].requires_grad()) continue;
    outputs.push_back(results[i]);
    options.grad_outputs.push_back(step.grads[i]);
  }
  Tensors gradients(inputs.size());
  if (outputs.empty()) return gradients;
  const Tensors found = grad(outputs, wanted, options);
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (step.needs[i]) gradients[i] = found[next++];
  }
  return gradients;
}

Tensors differentiate_recurrence(const Call& call) {
  Tensors saved;
  Tensors outputs = Recurrence::of(call.inputs, call.attrs).forward(&saved);
  const size_t kept_count = saved.size();
  saved.append(call.inputs.begin(), call.inputs.end());
  const auto backward = [kept_count, attrs = call.attrs](const Step& step) {
    Tensors kept;
    Tensors inputs;
    for (size_t slot = 0; slot < step.node.saved.size(); ++slot)
      (slot < kept_count ? kept : inputs).push_back(step.saved(slot));
    if (is_grad_enabled()) return recorded_recurrence_gradients(step, inputs, attrs);
    return Recurrence::of(inputs, attrs).backward(kept, step.grads, step.needs);
  };
  return call.record("RecurrenceFunction", std::move(outputs), saved, backward);
}

}  // namespace

void add_recurrent_gradients(Formulas& formulas) {
  formulas.insert({&kRecurrenceOp, differentiate_recurrence});
}

}  // namespace upslope::autograd
