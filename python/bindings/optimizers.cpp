#include "ops/optimizers.h"

#include "autograd/saved_tensor.h"
#include "bindings/casters.h"

namespace upslope::python {

namespace {

// A step writes beneath autograd, which must first copy what it has saved with writes allowed.
void before_writing(const ParameterStates& states) {
  for (const std::vector<Tensor>& state : states) {
    if (!state.empty()) autograd::take_snapshots(state[0].impl().storage);
  }
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "_sgd_step",
      [](const ParameterStates& states, double rate, double momentum, double dampening,
         double decay, bool is_nesterov, bool maximizes, bool is_first,
         const std::optional<Tensor>& numbers) {
        before_writing(states);
        return sgd_step(states,
                        {.rate = rate,
                         .momentum = momentum,
                         .dampening = dampening,
                         .weight_decay = decay,
                         .is_nesterov = is_nesterov,
                         .maximizes = maximizes,
                         .is_first = is_first},
                        numbers.value_or(Tensor()));
      },
      "states"_a, "lr"_a, "momentum"_a, "dampening"_a, "weight_decay"_a, "nesterov"_a, "maximize"_a,
      "is_first"_a, "numbers"_a = nb::none());
  module.def(
      "_adam_step",
      [](const ParameterStates& states, double rate, double beta1, double beta2, double epsilon,
         double decay, bool decouples, bool is_amsgrad, bool maximizes, double step,
         const std::optional<Tensor>& numbers) {
        before_writing(states);
        return adam_step(states,
                         {.rate = rate,
                          .beta1 = beta1,
                          .beta2 = beta2,
                          .epsilon = epsilon,
                          .weight_decay = decay,
                          .decouples_decay = decouples,
                          .is_amsgrad = is_amsgrad,
                          .maximizes = maximizes,
                          .step = step},
                         numbers.value_or(Tensor()));
      },
      "states"_a, "lr"_a, "beta1"_a, "beta2"_a, "eps"_a, "weight_decay"_a, "decoupled"_a,
      "amsgrad"_a, "maximize"_a, "step"_a, "numbers"_a = nb::none());
}

}  // namespace upslope::python
