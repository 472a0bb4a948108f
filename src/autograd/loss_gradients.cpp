// The losses whose gradient differs from what recording their body would give.
#include "autograd/gradients.h"
#include "ops/reduce/pointwise_losses.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// The value bounds its logarithms, which would leave a probability of 0 or 1 with no gradient. As
// in PyTorch, the gradient bounds its denominator instead.
Tensors differentiate_binary_cross_entropy(const Call& call) {
  const auto backward = [](const Step& step) {
    const Tensor p = step.saved(0);
    Tensors gradients(2);
    if (step.needs[0])
      gradients[0] = step.grad() * (p - step.saved(1)) / clamp(p * (1 - p), 1e-12, {});
    if (step.needs[1]) {
      const auto [log_yes, log_no] = bounded_logs(p);
      gradients[1] = step.grad() * (log_no - log_yes);
    }
    return gradients;
  };
  return call.record("BinaryCrossEntropyFunction", call.run(), {call.inputs[0], call.inputs[1]},
                     backward);
}

}  // namespace

void add_loss_gradients(Formulas& formulas) {
  formulas.emplace(&kBinaryCrossEntropyOp, differentiate_binary_cross_entropy);
}

}  // namespace upslope::autograd
