// Random numbers.
#include "bindings/creators.h"
#include "bindings/generator.h"
#include "core/jit_tracer.h"
#include "core/meta_device.h"
#include "ops/checks.h"
#include "ops/distributions.h"
#include "ops/sampling/multinomial.h"
#include "ops/sampling/rejection.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// Defines an operator with the keyword `generator`.
template <typename... Given, typename... Names>
void define_drawing(nb::module_& scope, const char* name, const char* doc, Tensor (*draw)(Given...),
                    const Names&... names) {
  scope.def(
      name,
      [draw](Given... arguments, const Generator* generator) {
        const RandomStreamScope chosen(stream_of(generator));
        return draw(arguments...);
      },
      names..., "generator"_a = nb::none(), doc);
}

// The same for a method that fills its tensor with what `draw` gives for it.
template <typename... Given, typename... Names>
void define_refill(nb::module_& scope, const char* name, const char* doc,
                   Tensor (*draw)(const Tensor&, Given...), const Names&... names) {
  scope.def(
      name,
      [draw](const Tensor& x, Given... arguments, const Generator* generator) {
        const RandomStreamScope chosen(stream_of(generator));
        if (!is_meta(x)) copy_(x, draw(x, arguments...));
        return x;
      },
      "input"_a, names..., nb::kw_only(), "generator"_a = nb::none(), doc);
}

// define_creator(), with the keyword `generator` too.
template <typename... Given, typename... Names>
void define_random_creator(nb::module_& scope, const char* name, const std::string& doc,
                           Tensor (*make)(OptionalDType, Given...), const Names&... names) {
  scope.def(
      name,
      [make](Given... arguments, const Generator* generator, OptionalDType dtype,
             const DeviceName& device, bool requires_grad) {
        const DeviceName target = device ? device : device_like(arguments...);
        // A meta tensor has no values, so it moves no generator on.
        const RandomStreamScope chosen(target == "meta" ? std::make_shared<RandomState>()
                                                        : stream_of(generator));
        const GradMode unrecorded(false);
        return as_created(make(dtype, arguments...), target, requires_grad);
      },
      names..., nb::kw_only(), "generator"_a = nb::none(), "dtype"_a = nb::none(),
      "device"_a = nb::none(), "requires_grad"_a = false, doc.c_str());
}

template <decltype(&draw_uniform) Draw>
void define_random_floats(nb::module_& scope, const std::string& name) {
  define_random_creator(
      scope, name.c_str(), "",
      +[](OptionalDType dtype, const Shape& sizes) {
        return Draw(sizes, dtype.value_or(default_float()));
      },
      "size"_a);
  define_random_creator(
      scope, name.c_str(), "",
      +[](OptionalDType dtype, const nb::args& sizes) {
        return Draw(shape_from(sizes), dtype.value_or(default_float()));
      },
      "sizes"_a);
  define_random_creator(
      scope, (name + "_like").c_str(), like_doc(name),
      +[](OptionalDType dtype, const Tensor& x) {
        return Draw(x.shape(), dtype.value_or(x.dtype()));
      },
      "input"_a);
}

void define_random_integers(nb::module_& scope) {
  const std::string low_doc = "By default `low` is 0.";
  define_random_creator(
      scope, "randint", "",
      +[](OptionalDType dtype, int64_t low, int64_t high, const Ints& sizes) {
        return randint(low, high, sizes, dtype.value_or(DType::int64));
      },
      "low"_a, "high"_a, "size"_a);
  define_random_creator(
      scope, "randint", low_doc,
      +[](OptionalDType dtype, int64_t high, const Ints& sizes) {
        return randint(0, high, sizes, dtype.value_or(DType::int64));
      },
      "high"_a, "size"_a);
  define_random_creator(
      scope, "randint_like", like_doc("randint"),
      +[](OptionalDType dtype, const Tensor& x, int64_t low, int64_t high) {
        return randint(low, high, to_sizes(x.shape()), dtype.value_or(x.dtype()));
      },
      "input"_a, "low"_a, "high"_a);
  define_random_creator(
      scope, "randint_like", low_doc,
      +[](OptionalDType dtype, const Tensor& x, int64_t high) {
        return randint(0, high, to_sizes(x.shape()), dtype.value_or(x.dtype()));
      },
      "input"_a, "high"_a);
  define_random_creator(
      scope, "randperm", "The integers from 0 to `n - 1` in random order.",
      +[](OptionalDType dtype, int64_t count) {
        return randperm_as(count, dtype.value_or(DType::int64));
      },
      "n"_a);
}

void define_refills(nb::module_& scope) {
  define_refill(scope, "uniform_",
                "Fills the tensor with random numbers that are uniform in [a, b), and returns it.",
                uniform_like, "a"_a = 0.0, "b"_a = 1.0);
  define_refill(scope, "normal_", "Fills the tensor with normal random numbers, and returns it.",
                normal_like, "mean"_a = 0.0, "std"_a = 1.0);
  define_refill(
      scope, "exponential_",
      "Fills the tensor with exponential random numbers whose mean is `1 / lambd`, and returns it.",
      exponential_like, "lambd"_a = 1.0);
  define_refill(
      scope, "bernoulli_",
      "Sets each element to 1 with the probability `p`, and otherwise to 0. Returns the tensor.",
      +[](const Tensor& x, const Tensor& p) { return bernoulli_like(x, p, DType::float32); },
      "p"_a = 0.5);
  define_refill(
      scope, "random_",
      "Fills the tensor with whole numbers that are uniform in [start, to), and returns it.\n\n"
      "By default they go from 0 to the last that the type holds with no gap.",
      +[](const Tensor& x, std::optional<int64_t> to) { return integers_like(x, 0, to); },
      "to"_a = nb::none());
  define_refill(scope, "random_", "", integers_like, "start"_a, "to"_a.none());
}

}  // namespace

void define_random(Scopes& scopes) {
  define_random_floats<draw_uniform>(scopes.functions, "rand");
  define_random_floats<draw_normal>(scopes.functions, "randn");
  define_random_integers(scopes.functions);
  define_refills(scopes.methods);
  const nb::kw_only keywords;
  define_drawing(scopes.both, "bernoulli", "", bernoulli, "input"_a, keywords);
  define_drawing(
      scopes.both, "bernoulli", "With `p`, the input gives only the shape and the type.",
      +[](const Tensor& x, double p) {
        return cast(bernoulli_like(x, p, DType::float32), x.dtype());
      },
      "input"_a, "p"_a, keywords);
  define_drawing(scopes.both, "multinomial", "", multinomial, "input"_a, "num_samples"_a,
                 "replacement"_a = false, keywords);
  define_drawing(scopes.functions, "normal", "", normal, "mean"_a, "std"_a = 1.0, keywords);
  define_random_creator(
      scopes.functions, "normal", "With `size`, all elements have one mean and one deviation.",
      +[](OptionalDType dtype, double mean, double deviation, const Shape& shape) {
        return normal_of_shape(mean, deviation, shape, dtype.value_or(default_float()));
      },
      "mean"_a, "std"_a, "size"_a);
  define_drawing(scopes.functions, "poisson", "", poisson, "input"_a);
  define_drawing(scopes.functions, "binomial", "", binomial, "count"_a, "prob"_a);
}

void bind_distributions(nb::module_& module) {
  define_drawing(module, "_log_gamma_draws", "", log_gamma_draws, "concentration"_a);
  // Whether all the bools are true. Jitted code raises `message` when it runs, if they are not.
  module.def("_all_hold", [](const Tensor& conditions, const std::string& message) {
    if (has_values(conditions)) return all(conditions).item() != 0;
    check_range(cast(conditions, DType::float32), 1, HUGE_VAL, [&] { return message; });
    return true;
  });
}

}  // namespace upslope::python
