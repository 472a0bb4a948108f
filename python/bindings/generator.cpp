// upslope.Generator, the state of a stream of random numbers.
#include "bindings/generator.h"

#include "core/jit_tracer.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

constexpr uint64_t kUnsetSeed = 67280421310721;  // what PyTorch's initial_seed() gives at first

void construct_generator(Generator* self, nb::handle device) {
  if (JitTracer* jit = jit_tracer()) jit->refuse("it makes a Generator; do that outside");
  const nb::str name(nb::module_::import_("upslope._devices").attr("device")(device));
  find_device(name.c_str());
  new (self)
      Generator{.stream = std::make_shared<RandomState>(kUnsetSeed, 0), .device = name.c_str()};
}

nb::object restart(nb::pointer_and_handle<Generator> self, RandomState state) {
  set_random_state(state, self.p->stream);
  self.p->derived = 0;
  return nb::borrow(self.h);
}

RandomState to_random_state(const Tensor& state) {
  if (state.dtype() != DType::uint64 || state.sizes() != Ints{2}) {
    fail(
        "the state of the random numbers must be a result of Upslope's get_rng_state or get_state");
  }
  const Tensor words = contiguous(to_device(state, "cpu"));
  return {words.data<uint64_t>()[0], words.data<uint64_t>()[1]};
}

Tensor generator_state(const Generator& self) { return to_tensor(random_state(self.stream)); }

// The result follows from the seed, and differs on each call. Yet it takes no draw, so that a
// loader gives the same batches with any number of workers.
nb::tuple derive_entropy(Generator& self) {
  const RandomState state = random_state(self.stream);
  const RandomState before = std::exchange(self.derived_from, state);
  if (state.seed != before.seed || state.drawn != before.drawn) self.derived = 0;
  return nb::make_tuple(state.seed, state.drawn, self.derived++);
}

}  // namespace

void bind_generator(nb::module_& module) {
  using Self = nb::pointer_and_handle<Generator>;
  nb::class_<Generator>(
      module, "Generator",
      "A stream of random numbers. An operator that is given it as `generator` draws from it, and "
      "leaves the default stream as it is.\n\n"
      "A new one has a fixed seed. It gives the same numbers on every device.",
      nb::is_weak_referenceable())
      .def("__init__", construct_generator, "device"_a = "cpu")
      .def_prop_ro(
          "device",
          [](const Generator& self) {
            return nb::module_::import_("upslope._devices").attr("device")(self.device);
          },
          nb::sig("def device(self) -> typing.Any"), "The device for which it was made.")
      .def(
          "manual_seed",
          [](Self self, nb::handle seed) {
            return restart(self, {PyLong_AsUnsignedLongLongMask(nb::int_(seed).ptr()), 0});
          },
          "seed"_a, nb::sig("def manual_seed(self, seed: typing.SupportsInt) -> Generator"),
          "Restarts the numbers from a seed, and returns the generator.")
      .def(
          "seed",
          [](Self self) {
            const uint64_t seed = entropy_seed();
            restart(self, {seed, 0});
            return seed;
          },
          "Restarts the numbers from a seed that differs from run to run, and returns that.")
      .def(
          "initial_seed", [](const Generator& self) { return random_state(self.stream).seed; },
          "The seed from which the numbers started.")
      .def("get_state", generator_state, "The state, as a tensor that `set_state` takes.")
      .def(
          "set_state",
          [](Self self, const Tensor& state) { return restart(self, to_random_state(state)); },
          "new_state"_a, nb::sig("def set_state(self, new_state: Tensor) -> Generator"),
          "Restores a result of `get_state`, and returns the generator.")
      .def("_derive_entropy", derive_entropy,
           nb::sig("def _derive_entropy(self) -> tuple[int, int, int]"))
      .def("__setstate__",
           [](Generator* self, const nb::tuple& saved) {
             const RandomState state = to_random_state(nb::cast<Tensor>(saved[1]));
             construct_generator(self, saved[0]);
             *self->stream = state;
           })
      .def(
          "__reduce__",
          [](Self self) {
            return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"),
                                  nb::make_tuple(self.h.type()),
                                  nb::make_tuple(self.p->device, generator_state(*self.p)));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
  static const nb::handle shared = nb::cast(Generator()).release();
  module.attr("_default_generator") = shared;
  module.def(
      "manual_seed", [](nb::handle seed) { return shared.attr("manual_seed")(seed); }, "seed"_a,
      nb::sig("def manual_seed(seed: typing.SupportsInt) -> Generator"),
      "Seeds the random numbers, so that the same calls draw the same numbers again.\n\n"
      "Returns the default `Generator`, from which an operator draws when it is given no other.");
  module.def(
      "get_rng_state", [] { return to_tensor(random_state()); },
      "The state of the random numbers, as a tensor that `set_rng_state` takes.");
  module.def(
      "set_rng_state", [](const Tensor& state) { shared.attr("set_state")(state); }, "state"_a,
      "Restores the state of the random numbers, from a result of `get_rng_state`.");
  bind_distributions(module);
}

}  // namespace upslope::python
