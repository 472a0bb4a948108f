// The implicit reparameterisation of gamma draws (Figurnov, Mohamed and Mnih, 2018).
#include "autograd/gradients.h"
#include "core/error.h"
#include "ops/sampling/rejection.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

Tensors differentiate_log_gamma_draw(const Call& call) {
  const Tensors outputs = call.run();
  return call.record(
      "GammaDrawFunction", outputs, {call.inputs[1], outputs[0]}, [](const Step& step) {
        return Tensors{Tensor(), step.grad() * log_gamma_draw_slope(step.saved(0), step.saved(1))};
      });
}

Tensors differentiate_gamma_slope(const Call& call) {
  return call.record("GammaSlopeFunction", call.run(), {}, [](const Step&) -> Tensors {
    fail("a gamma draw has no second derivative by its concentration; use sample, not rsample");
  });
}

}  // namespace

void add_sampling_gradients(Formulas& formulas) {
  formulas[&kLogGammaDrawOp] = differentiate_log_gamma_draw;
  formulas[&kGammaSlopeOp] = differentiate_gamma_slope;
}

}  // namespace upslope::autograd
