#include "ops/optimizers.h"

#include "autograd/saved_tensor.h"
#include "bindings/casters.h"

namespace upslope::python {

namespace {

void apply_update(const Update& update, const ParameterStates& states,
                  const std::optional<Tensor>& numbers) {
  // A step writes beneath autograd, which must first copy what it has saved with writes allowed.
  for (const std::vector<Tensor>& state : states) {
    if (!state.empty()) autograd::take_snapshots(state[0].impl().storage);
  }
  update.apply(states, numbers.value_or(Tensor()));
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Update>(module, "_Update")
      .def_prop_ro("numbers", &Update::numbers)
      .def("apply", &apply_update, "states"_a, "numbers"_a = nb::none());
  module.def(
      "_sgd_update",
      [](double rate, double momentum, double dampening, double decay, bool is_nesterov,
         bool maximizes, bool is_first) {
        return sgd_update({.rate = rate,
                           .momentum = momentum,
                           .dampening = dampening,
                           .weight_decay = decay,
                           .is_nesterov = is_nesterov,
                           .maximizes = maximizes,
                           .is_first = is_first});
      },
      "lr"_a, "momentum"_a, "dampening"_a, "weight_decay"_a, "nesterov"_a, "maximize"_a,
      "is_first"_a);
  module.def(
      "_adam_update",
      [](double rate, double beta1, double beta2, double epsilon, double decay, bool decouples,
         bool is_amsgrad, bool maximizes, double step) {
        return adam_update({.rate = rate,
                            .beta1 = beta1,
                            .beta2 = beta2,
                            .epsilon = epsilon,
                            .weight_decay = decay,
                            .decouples_decay = decouples,
                            .is_amsgrad = is_amsgrad,
                            .maximizes = maximizes,
                            .step = step});
      },
      "lr"_a, "beta1"_a, "beta2"_a, "eps"_a, "weight_decay"_a, "decoupled"_a, "amsgrad"_a,
      "maximize"_a, "step"_a);
}

}  // namespace upslope::python
