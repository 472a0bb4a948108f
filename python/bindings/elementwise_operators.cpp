// Arithmetic, comparisons and activations, with their in-place forms.
#include "bindings/results.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/selection.h"
#include "ops/movement/rearrange.h"
#include "ops/movement/subscript.h"
#include "ops/special/functions.h"
#include "ops/special/numbers.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;
using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Tensor&, const Tensor&);
using Write = void (*)(const Tensor&, const Tensor&);

constexpr auto kElementwise = autograd::update_elementwise;

void define_with_alpha(Scopes& scopes, const std::string& name, Binary plain,
                       decltype(&add_scaled) scaled, Write write) {
  const char* const note = "If `alpha` is given, `other` is multiplied by it first.";
  scopes.both.def(
      name.c_str(),
      [=](const Tensor& a, const Tensor& b, const OptionalTensor& alpha) {
        return alpha ? scaled(a, b, *alpha) : plain(a, b);
      },
      "input"_a, "other"_a, nb::kw_only(), "alpha"_a = nb::none(), note);
  scopes.methods.def((name + "_").c_str(),
                     [=](const Tensor& a, const Tensor& b, const OptionalTensor& alpha) {
                       if (alpha) {
                         autograd::update_elementwise(name + "_", a,
                                                      [&] { return scaled(a, b, *alpha); });
                       } else {
                         write(a, b);
                       }
                       return a;
                     },
                     "input"_a, "other"_a, nb::kw_only(), "alpha"_a = nb::none(), note);
}

void define_write(Scopes& scopes, const char* name, Write write, const char* operand,
                  const char* doc = "") {
  scopes.methods.def(
      name,
      [write](const Tensor& a, const Tensor& b) {
        write(a, b);
        return a;
      },
      "input"_a, nb::arg(operand), doc);
}

Tensor divide(const Tensor& a, const Tensor& b, const std::optional<std::string>& rounding) {
  if (!rounding) return a / b;
  if (rounding == "floor") return floor_divide(a, b);
  if (rounding == "trunc") return trunc_divide(a, b);
  fail("div: the rounding_mode '{}' is not 'floor' or 'trunc'", *rounding);
}

template <decltype(&addcmul) Compute>
Tensor with_optional_value(const Tensor& x, const Tensor& a, const Tensor& b,
                           const OptionalTensor& value) {
  return Compute(x, a, b, or_undefined(value));
}

void define_arithmetic(Scopes& scopes) {
  define_with_alpha(scopes, "add", add, add_scaled, add_);
  define_with_alpha(scopes, "sub", sub, sub_scaled, sub_);
  scopes.both.def("mul", mul, "input"_a, "other"_a);
  const char* const note =
      "A `rounding_mode` of 'floor' rounds the quotient down, and 'trunc' toward zero. "
      "Integers then stay integers.";
  scopes.both.def("div", divide, "input"_a, "other"_a, nb::kw_only(),
                  "rounding_mode"_a = nb::none(), note);
  define_write(scopes, "mul_", mul_, "other");
  scopes.methods.def(
      "div_",
      [](const Tensor& a, const Tensor& b, const std::optional<std::string>& rounding) {
        if (rounding) {
          autograd::update_elementwise("div_", a, [&] { return divide(a, b, rounding); });
        } else {
          div_(a, b);
        }
        return a;
      },
      "input"_a, "other"_a, nb::kw_only(), "rounding_mode"_a = nb::none(), note);
  define_write(scopes, "copy_", copy_, "src");
  define_write(
      scopes, "fill_",
      [](const Tensor& x, const Tensor& value) {
        copy_(x, check_representable("fill_", value, x.dtype()));
      },
      "value", "Sets every element to `value`, and returns the tensor.");
  scopes.methods.def(
      "zero_",
      [](const Tensor& x) {
        copy_(x, 0);
        return x;
      },
      "input"_a, "Sets every element to 0, and returns the tensor.");
  for (const auto& [name, compute] : {std::pair("addcmul", &with_optional_value<addcmul>),
                                      std::pair("addcdiv", &with_optional_value<addcdiv>)}) {
    define_with_update<kElementwise>(scopes, name, compute, "tensor1"_a, "tensor2"_a,
                                     "value"_a = nb::none());
  }
}

void define_selections(Scopes& scopes) {
  define_with_update<kElementwise>(
      scopes, "clamp",
      +[](const Tensor& x, const OptionalTensor& low, const OptionalTensor& high) {
        return checked_clamp(x, or_undefined(low), or_undefined(high));
      },
      "min"_a = nb::none(), "max"_a = nb::none());
  define_with_update<kElementwise>(scopes, "clamp_min", clamp_min, "min"_a);
  define_with_update<kElementwise>(scopes, "clamp_max", clamp_max, "max"_a);
  define_with_update<kElementwise>(scopes, "masked_fill", masked_fill, "mask"_a, "value"_a);
  const char* const note = "True picks from `input`, and false from `other`.";
  scopes.functions.def("where", checked_where, "condition"_a, "input"_a, "other"_a, note);
  scopes.functions.def(
      "where",
      [](const Tensor& condition) {
        const Tensor places = nonzero(condition.rank() == 0 ? unsqueeze(condition, 0) : condition);
        return as_tuple(unbind(places, 1));
      },
      "condition"_a, "With only a condition, it is `nonzero(condition, as_tuple=True)`.");
  scopes.methods.def(
      "where",
      [](const Tensor& x, const Tensor& condition, const Tensor& other) {
        return checked_where(condition, x, other);
      },
      "input"_a, "condition"_a, "other"_a, note);
}

void define_special_functions(Scopes& scopes) {
  const std::pair<const char*, Unary> unary[] = {
      {"acos", acos},     {"acosh", acosh}, {"asin", asin},       {"asinh", asinh},
      {"atan", atan},     {"atanh", atanh}, {"digamma", digamma}, {"erfc", erfc},
      {"erfinv", erfinv}, {"exp2", exp2},   {"frac", frac},       {"i0", i0},
      {"lgamma", lgamma}, {"sinc", sinc}};
  for (const auto& [name, function] : unary)
    define_with_update<kElementwise>(scopes, name, function);
  const std::pair<const char*, Unary> only_functions[] = {
      {"erfcx", erfcx},       {"i0e", i0e},   {"i1", i1},      {"i1e", i1e},
      {"log_ndtr", log_ndtr}, {"ndtr", ndtr}, {"ndtri", ndtri}};
  for (const auto& [name, function] : only_functions)
    scopes.functions.def(name, function, "input"_a);
  scopes.functions.def("polygamma", polygamma, "n"_a, "input"_a);
  scopes.functions.def("xlog1py", xlog1py, "input"_a, "other"_a);
  define_with_update<kElementwise>(scopes, "heaviside", heaviside, "values"_a);
  define_with_update<kElementwise>(scopes, "lerp", lerp, "end"_a, "weight"_a);
  define_with_update<kElementwise>(scopes, "logit", logit, "eps"_a = nb::none());
  define_with_update<kElementwise>(scopes, "nan_to_num", nan_to_num, "nan"_a = 0.0,
                                   "posinf"_a = nb::none(), "neginf"_a = nb::none());
  define_with_update<kElementwise>(
      scopes, "round", round_to_decimals, nb::kw_only(), "decimals"_a = 0,
      "With `decimals`, it keeps that many digits after the point. -1 rounds to tens.");
}

void define_activations(Scopes& scopes) {
  scopes.functions.def(
      "leaky_relu", [](const Tensor& x, double slope) { return leaky_relu(x, slope); }, "input"_a,
      "negative_slope"_a = 0.01);
  scopes.functions.def(
      "elu", [](const Tensor& x, double alpha) { return elu(x, alpha); }, "input"_a,
      "alpha"_a = 1.0);
  scopes.layers.def(
      "gelu",
      [](const Tensor& x, const std::string& form) {
        if (form != "none" && form != "tanh")
          fail("gelu: approximate is 'none' or 'tanh', not '{}'", form);
        return gelu(x, form == "tanh");
      },
      "input"_a, "approximate"_a = "none", "`approximate='tanh'` selects it.");
  const std::pair<const char*, Unary> plain[] = {{"hardsigmoid", hardsigmoid},
                                                 {"hardswish", hardswish},
                                                 {"silu", silu},
                                                 {"softplus", softplus}};
  for (const auto& [name, function] : plain) scopes.functions.def(name, function, "input"_a);
}

void define_comparisons(Scopes& scopes) {
  const auto with_tolerances = [&](const char* name, auto function) {
    scopes.both.def(name, function, "input"_a, "other"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8,
                    "equal_nan"_a = false);
  };
  with_tolerances("isclose", isclose);
  with_tolerances("allclose", allclose);
  scopes.both.def("equal", equal, "input"_a, "other"_a);
  const std::pair<const char*, Unary> tests[] = {{"isfinite", isfinite}, {"isinf", isinf},
                                                 {"isnan", isnan},       {"isneginf", isneginf},
                                                 {"isposinf", isposinf}, {"signbit", signbit}};
  for (const auto& [name, function] : tests) scopes.both.def(name, function, "input"_a);
}

}  // namespace

void define_elementwise(Scopes& scopes) {
  const std::pair<const char*, Unary> unary[] = {
      {"abs", abs},         {"bitwise_not", bitwise_not},
      {"ceil", ceil},       {"cos", cos},
      {"cosh", cosh},       {"erf", erf},
      {"exp", exp},         {"expm1", expm1},
      {"floor", floor},     {"log", log},
      {"log10", log10},     {"log1p", log1p},
      {"log2", log2},       {"logical_not", logical_not},
      {"neg", neg},         {"reciprocal", reciprocal},
      {"relu", relu},       {"rsqrt", rsqrt},
      {"sigmoid", sigmoid}, {"sign", sign},
      {"sin", sin},         {"sinh", sinh},
      {"sqrt", sqrt},       {"square", square},
      {"tan", tan},         {"tanh", tanh},
      {"trunc", trunc},
  };
  for (const auto& [name, function] : unary)
    define_with_update<kElementwise>(scopes, name, function);

  const std::pair<const char*, Binary> binary[] = {
      {"atan2", atan2},
      {"bitwise_and", bitwise_and},
      {"bitwise_left_shift", bitwise_left_shift},
      {"bitwise_or", bitwise_or},
      {"bitwise_right_shift", bitwise_right_shift},
      {"bitwise_xor", bitwise_xor},
      {"copysign", copysign},
      {"eq", eq},
      {"floor_divide", floor_divide},
      {"fmod", fmod},
      {"ge", ge},
      {"gt", gt},
      {"hypot", hypot},
      {"le", le},
      {"logical_and", logical_and},
      {"logical_or", logical_or},
      {"logical_xor", logical_xor},
      {"lt", lt},
      {"ne", ne},
      {"remainder", remainder},
      {"xlogy", xlogy},
  };
  for (const auto& [name, function] : binary)
    define_with_update<kElementwise>(scopes, name, function, "other"_a);
  define_with_update<kElementwise>(scopes, "pow", static_cast<Binary>(pow), "exponent"_a);
  const std::pair<const char*, Binary> only_pure[] = {{"fmax", fmax},
                                                      {"fmin", fmin},
                                                      {"logaddexp", logaddexp},
                                                      {"maximum", maximum},
                                                      {"minimum", minimum}};
  for (const auto& [name, function] : only_pure)
    scopes.both.def(name, function, "input"_a, "other"_a);

  define_arithmetic(scopes);
  define_selections(scopes);
  define_special_functions(scopes);
  define_activations(scopes);
  define_comparisons(scopes);
}

}  // namespace upslope::python
