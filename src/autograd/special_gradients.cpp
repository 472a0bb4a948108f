// The derivatives of the functions that src/ops/special approximates.
#include <numbers>

#include "autograd/gradients.h"
#include "ops/elementwise/formulas.h"
#include "ops/special/approximation.h"
#include "ops/special/functions.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

// f / x, for an f that is x / 2 near 0.
Tensor over_argument(const Tensor& f, const Tensor& x) {
  const Tensor is_zero = eq(x, 0);
  return where(is_zero, 0.5, f / where(is_zero, 1, x));
}

Tensor special_derivative(const std::string& name, int64_t order, const Tensor& x) {
  using T = const Tensor&;
  static const std::map<std::string, Tensor (*)(T)> derivatives = {
      {"acos", [](T v) { return -rsqrt((1 - v) * (1 + v)); }},
      {"acosh", [](T v) { return rsqrt(v - 1) * rsqrt(v + 1); }},
      {"asin", [](T v) { return rsqrt((1 - v) * (1 + v)); }},
      {"asinh", [](T v) { return reciprocal(hypot(v, 1)); }},
      {"erfc", [](T v) { return exp(-square(v)) * -kErfSlope; }},
      {"erfcx", [](T v) { return 2 * v * erfcx(v) - kErfSlope; }},
      {"erfinv", [](T v) { return exp(square(erfinv(v))) / kErfSlope; }},
      {"i0", i1},
      {"i0e", [](T v) { return i1e(v) - sign(v) * i0e(v); }},
      {"i1", [](T v) { return i0(v) - over_argument(i1(v), v); }},
      {"i1e", [](T v) { return i0e(v) - sign(v) * i1e(v) - over_argument(i1e(v), v); }},
      {"lgamma", digamma},
      {"log_ndtr", [](T v) { return 2 * kNormalPeak / erfcx(v / -std::numbers::sqrt2); }},
      {"ndtr", [](T v) { return exp(square(v) * -0.5) * kNormalPeak; }},
      {"ndtri", [](T v) { return exp(square(ndtri(v)) * 0.5) / kNormalPeak; }}};
  return name == "polygamma" ? polygamma(order + 1, x) : derivatives.at(name)(x);
}

Tensors differentiate_special_function(const Call& call) {
  const auto backward = [program = call.attrs.get<ProgramPtr>("program"),
                         order = call.attrs.integer("order")](const Step& step) -> Tensors {
    return {step.grad() * special_derivative(program->name(), order, widen_half(step.saved(0)))};
  };
  return call.record("SpecialFunction", call.run(), {call.inputs[0]}, backward);
}

}  // namespace

void add_special_gradients(Formulas& formulas) {
  formulas.insert({&kSpecialFunctionOp, differentiate_special_function});
}

}  // namespace upslope::autograd
