// The state of the random numbers.
#include "bindings/casters.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope::python {

void bind_generator(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "manual_seed",
      [](const nb::int_& seed) { manual_seed(PyLong_AsUnsignedLongLongMask(seed.ptr())); },
      "seed"_a, "Seeds the random numbers, so that the same calls draw the same numbers again.");
  module.def(
      "get_rng_state", [] { return to_tensor(random_state()); },
      "The state of the random numbers, as a tensor that `set_rng_state` takes.");
  module.def(
      "set_rng_state",
      [](const Tensor& state) {
        if (state.dtype() != DType::uint64 || state.sizes() != Ints{2})
          fail("set_rng_state: needs a result of get_rng_state");
        const Tensor words = contiguous(state);
        set_random_state({words.data<uint64_t>()[0], words.data<uint64_t>()[1]});
      },
      "state"_a, "Restores the state of the random numbers, from a result of `get_rng_state`.");
}

}  // namespace upslope::python
