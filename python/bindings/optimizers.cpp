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

// An option that is not given is 0 or false.
StepOptions step_options(const nb::kwargs& options) {
  const auto number = [&](const char* name) {
    return options.contains(name) ? static_cast<double>(nb::float_(nb::object(options[name])))
                                  : 0.0;
  };
  return {.rate = number("lr"),
          .weight_decay = number("weight_decay"),
          .decouples_decay = number("decoupled") != 0,
          .maximizes = number("maximize") != 0,
          .step = number("step"),
          .epsilon = number("eps"),
          .beta1 = number("beta1"),
          .beta2 = number("beta2"),
          .dampening = number("dampening"),
          .is_nesterov = number("nesterov") != 0,
          .is_amsgrad = number("amsgrad") != 0,
          .is_centered = number("centered") != 0,
          .mu = number("mu"),
          .next_mu = number("next_mu"),
          .mu_product = number("mu_product")};
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Update>(module, "_Update")
      .def_prop_ro("numbers", &Update::numbers)
      .def("apply", &apply_update, "states"_a, "numbers"_a = nb::none());
  const std::pair<const char*, Update (*)(const StepOptions&)> updates[] = {
      {"_adadelta_update", adadelta_update}, {"_adagrad_update", adagrad_update},
      {"_adam_update", adam_update},         {"_adamax_update", adamax_update},
      {"_nadam_update", nadam_update},       {"_radam_update", radam_update},
      {"_rmsprop_update", rmsprop_update},   {"_sgd_update", sgd_update}};
  for (const auto& entry : updates) {
    module.def(entry.first, [make = entry.second](const nb::kwargs& options) {
      return make(step_options(options));
    });
  }
}

}  // namespace upslope::python
