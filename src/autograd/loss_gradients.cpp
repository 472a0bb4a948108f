// The losses whose gradient differs from what recording their body would give, or costs less.
#include "autograd/gradients.h"
#include "ops/elementwise/elementwise.h"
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

// The terms that the body's derivative would have cancel, and leave the clamped error.
Tensors differentiate_huber_loss(const Call& call) {
  static const auto program =
      make_program<4>("huber_loss_backward",
                      [](const Expr& g, const Expr& x, const Expr& target, const Expr& delta) {
                        return g * scalar::clamp(x - target, -delta, delta);
                      });
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor gradient = elementwise(
        program, {step.grad(), step.saved(0), step.saved(1), step.saved(2)}, step.grad().dtype());
    return {gradient, step.needs[1] ? -gradient : Tensor(), Tensor()};
  };
  return call.record("HuberLossFunction", call.run(),
                     {call.inputs[0], call.inputs[1], call.inputs[2]}, backward);
}

}  // namespace

void add_loss_gradients(Formulas& formulas) {
  formulas.emplace(&kBinaryCrossEntropyOp, differentiate_binary_cross_entropy);
  formulas.emplace(&kHuberLossOp, differentiate_huber_loss);
}

}  // namespace upslope::autograd
