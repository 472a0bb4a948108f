// Random numbers.
#include "bindings/creators.h"
#include "ops/distributions.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

template <typename... Names>
void define_refill(nb::module_& scope, const char* name, decltype(&uniform_like) draw,
                   const Names&... names) {
  scope.def(
      name,
      [draw](const Tensor& x, double first, double second) {
        copy_(x, draw(x, first, second));
        return x;
      },
      "input"_a, names...);
}

}  // namespace

void define_random(Scopes& scopes) {
  nb::module_& scope = scopes.functions;
  for (const auto& [name, draw] : {std::pair("rand", &draw_uniform), {"randn", draw_normal}}) {
    define(
        scope, name, "",
        [draw](OptionalDType dtype, const Shape& sizes) {
          return draw(sizes, dtype.value_or(DType::float32));
        },
        "size"_a);
    define(
        scope, name, "",
        [draw](OptionalDType dtype, const nb::args& sizes) {
          return draw(shape_from(sizes), dtype.value_or(DType::float32));
        },
        "sizes"_a);
    define(
        scope, std::string(name) + "_like", like_doc(name),
        [draw](OptionalDType dtype, const Tensor& x) {
          return draw(x.shape(), dtype.value_or(x.dtype()));
        },
        "input"_a);
  }
  define(
      scope, "randint", "",
      [](OptionalDType dtype, int64_t low, int64_t high, const Ints& sizes) {
        return randint(low, high, sizes, dtype.value_or(DType::int64));
      },
      "low"_a, "high"_a, "size"_a);
  define(
      scope, "randint", "By default `low` is 0.",
      [](OptionalDType dtype, int64_t high, const Ints& sizes) {
        return randint(0, high, sizes, dtype.value_or(DType::int64));
      },
      "high"_a, "size"_a);
  define(
      scope, "randperm", "The integers from 0 to `n - 1` in random order.",
      [](OptionalDType dtype, int64_t count) {
        return randperm_as(count, dtype.value_or(DType::int64));
      },
      "n"_a);
  scopes.both.def("bernoulli", bernoulli, "input"_a);
  define_refill(scopes.methods, "uniform_", uniform_like, "a"_a = 0.0, "b"_a = 1.0,
                "Fills the tensor with random numbers that are uniform in [a, b), and returns it.");
  define_refill(scopes.methods, "normal_", normal_like, "mean"_a = 0.0, "std"_a = 1.0,
                "Fills the tensor with normal random numbers, and returns it.");
  scopes.methods.def(
      "bernoulli_",
      [](const Tensor& x, double p) {
        copy_(x, bernoulli_like(x, p, DType::float32));
        return x;
      },
      "input"_a, "p"_a = 0.5,
      "Sets each element to 1 with the probability `p`, and otherwise to 0. Returns the tensor.");
}

}  // namespace upslope::python
