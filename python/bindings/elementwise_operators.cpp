#include <cmath>

#include "autograd/writes.h"
#include "bindings/operators.h"
#include "core/dtype.h"
#include "core/integer_range.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

// 16-bit floats are rounded once, at the end.
template <Tensor (*Formula)(const Tensor&)>
Tensor widely(const Tensor& x) {
  const DType dtype = floating_type(x.dtype());
  return cast(Formula(cast(x, compute_type(dtype))), dtype);
}

// Exact at the powers of the base.
template <int Base>
Tensor logarithm(const Tensor& x) {
  const Tensor near = log(x) / std::log(Base);
  const Tensor plain = near.detach();
  const Tensor whole = round(plain);
  return near + where(logical_and(isfinite(plain), eq(pow(Base, whole), x)), whole - plain, 0);
}

Tensor tangent(const Tensor& x) { return sin(x) / cos(x); }
Tensor hyperbolic_sine(const Tensor& x) { return (expm1(x) - expm1(-x)) * 0.5; }

// Near 0 it is 1 + 2 sinh(x / 2)^2, since the gradients of the two exponentials would cancel.
Tensor hyperbolic_cosine(const Tensor& x) {
  static const auto program = make_program<1>("cosh", [](const Expr& v) {
    const Expr is_small = scalar::lt(scalar::abs(v), 1);
    const Expr half = scalar::where(is_small, v, 0) * 0.5;
    const Expr root = scalar::expm1(half) - scalar::expm1(-half);
    return scalar::where(is_small, root * root + 2, scalar::exp(v) + scalar::exp(-v)) * 0.5;
  });
  return elementwise(program, {x}, floating_type(x.dtype()));
}

using namespace nb::literals;
using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Tensor&, const Tensor&);

// Defines name(x, ...) and the method name_, which writes the result into x.
template <typename... Rest, typename... Names>
void define_with_write(Scopes& scopes, const char* name, Tensor (*compute)(const Tensor&, Rest...),
                       const Names&... names) {
  scopes.both.def(name, compute, "input"_a, names...);
  const std::string write_name = std::string(name) + "_";
  const auto write = [write_name, compute](const Tensor& x, Rest... rest) {
    autograd::update(write_name, x, [&] { return compute(x, rest...); });
    return x;
  };
  scopes.methods.def(write_name.c_str(), write, "input"_a, names...);
}

// `other` times alpha, not yet rounded to the type of its sum with `input`.
Tensor scaled(const Tensor& input, const Tensor& other, const Tensor& alpha) {
  return elementwise(program_of(ScalarOp::mul), {other, alpha},
                     compute_type(result_type(Tensors{input, other, alpha})));
}

// Rounded once: a product of float16 numbers may overflow where the whole does not.
template <ScalarOp Op>
Tensor add_product(const Tensor& x, const Tensor& a, const Tensor& b, const OptionalTensor& value) {
  static const auto program =
      make_program<4>(Op == ScalarOp::mul ? "addcmul" : "addcdiv",
                      [](const Expr& base, const Expr& left, const Expr& right,
                         const Expr& factor) { return base + Expr(Op, {factor * left, right}); });
  const Tensors operands{x, a, b, value.value_or(true)};
  const DType promoted = result_type(operands);
  const DType dtype = Op == ScalarOp::div ? floating_type(promoted) : promoted;
  return elementwise(program, operands, compute_type(dtype), dtype);
}

Tensor divide(const Tensor& a, const Tensor& b, const std::optional<std::string>& rounding) {
  if (!rounding) return a / b;
  if (rounding == "floor") return floor_divide(a, b);
  if (rounding != "trunc") fail("div: the rounding_mode '{}' is not 'floor' or 'trunc'", *rounding);
  const DType dtype = result_type(Tensors{a, b});
  // In one step, so that the gradient is 0 even where the quotient's is infinite.
  static const auto truncated =
      make_program<2>("div", [](const Expr& x, const Expr& y) { return scalar::trunc(x / y); });
  return elementwise(is_floating(dtype) ? truncated : program_of(ScalarOp::div), {a, b}, dtype);
}

void define_arithmetic(Scopes& scopes) {
  using Write = void (*)(const Tensor&, const Tensor&);
  const auto alpha = "alpha"_a = nb::none();
  for (const auto& [name, pure, write] :
       {std::tuple<std::string, Binary, Write>("add", add, add_), {"sub", sub, sub_}}) {
    scopes.both.def(
        name.c_str(),
        [pure = pure](const Tensor& a, const Tensor& b, const OptionalTensor& factor) {
          if (!factor) return pure(a, b);
          return cast(pure(a, scaled(a, b, *factor)), result_type(Tensors{a, b, *factor}));
        },
        "input"_a, "other"_a, nb::kw_only(), alpha);
    scopes.methods.def(
        (name + "_").c_str(),
        [write = write](const Tensor& a, const Tensor& b, const OptionalTensor& factor) {
          write(a, factor ? scaled(a, b, *factor) : b);
          return a;
        },
        "input"_a, "other"_a, nb::kw_only(), alpha);
  }
  scopes.both.def("mul", mul, "input"_a, "other"_a);
  scopes.both.def("div", divide, "input"_a, "other"_a, nb::kw_only(),
                  "rounding_mode"_a = nb::none());
  for (const auto& [name, operand, write] :
       {std::tuple<const char*, const char*, Write>("mul_", "other", mul_),
        {"div_", "other", div_},
        {"copy_", "src", copy_},
        {"fill_", "value", [](const Tensor& x, const Tensor& value) {
           copy_(x, fitting("fill_", value, x.dtype()));
         }}}) {
    scopes.methods.def(
        name,
        [write = write](const Tensor& a, const Tensor& b) {
          write(a, b);
          return a;
        },
        "input"_a, nb::arg(operand));
  }
  scopes.methods.def(
      "zero_",
      [](const Tensor& x) {
        copy_(x, 0);
        return x;
      },
      "input"_a);

  for (const auto& [name, compute] : {std::pair("addcmul", &add_product<ScalarOp::mul>),
                                      std::pair("addcdiv", &add_product<ScalarOp::div>)}) {
    define_with_write(scopes, name, compute, "tensor1"_a, "tensor2"_a, "value"_a = nb::none());
  }
}

// A bound beyond an integer type's range is harmless on its own side, but would wrap on the other.
Tensor bounded(const Tensor& x, const Tensor& low, const Tensor& high) {
  Tensor result = clamp(x, low, high);
  if (!is_integer(result.dtype())) return result;
  const auto [lowest, highest] = range_of(result.dtype());
  const auto is_plain = [](const Tensor& bound) {
    return bound.defined() && bound.impl().is_number && !is_traced(bound);
  };
  if ((is_plain(low) && low.item() > highest) || (is_plain(high) && high.item() < lowest))
    fail("clamp: no {} lies within the bounds; cast the tensor to a wider type first",
         result.dtype());
  return result;
}

Tensor choose(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(Tensors{a, b});
  return where(condition, fitting("where", a, dtype), fitting("where", b, dtype));
}

void define_selections(Scopes& scopes) {
  define_with_write(
      scopes, "clamp",
      +[](const Tensor& x, const OptionalTensor& low, const OptionalTensor& high) {
        return bounded(x, low.value_or(Tensor()), high.value_or(Tensor()));
      },
      "min"_a = nb::none(), "max"_a = nb::none());
  define_with_write(
      scopes, "clamp_min", +[](const Tensor& x, const Tensor& low) { return bounded(x, low, {}); },
      "min"_a);
  define_with_write(
      scopes, "clamp_max",
      +[](const Tensor& x, const Tensor& high) { return bounded(x, {}, high); }, "max"_a);
  define_with_write(
      scopes, "masked_fill",
      +[](const Tensor& x, const Tensor& mask, const Tensor& value) {
        return where(mask, cast(fitting("masked_fill", value, x.dtype()), x.dtype()), x);
      },
      "mask"_a, "value"_a);
  scopes.functions.def("where", choose, "condition"_a, "input"_a, "other"_a);
  scopes.methods.def(
      "where",
      [](const Tensor& x, const Tensor& condition, const Tensor& other) {
        return choose(condition, x, other);
      },
      "input"_a, "condition"_a, "other"_a);
}

void define_activations(Scopes& scopes) {
  scopes.functions.def(
      "leaky_relu", [](const Tensor& x, double slope) { return leaky_relu(x, slope); }, "input"_a,
      "negative_slope"_a = 0.01);
  scopes.functions.def(
      "elu", [](const Tensor& x, double alpha) { return elu(x, alpha); }, "input"_a,
      "alpha"_a = 1.0);
  scopes.functions.def(
      "gelu",
      [](const Tensor& x, const std::string& form) {
        if (form != "none" && form != "tanh")
          fail("gelu: approximate is 'none' or 'tanh', not '{}'", form);
        return gelu(x, form == "tanh");
      },
      "input"_a, "approximate"_a = "none");
  const std::pair<const char*, Unary> plain[] = {{"hardsigmoid", hardsigmoid},
                                                 {"hardswish", hardswish},
                                                 {"silu", silu},
                                                 {"softplus", softplus}};
  for (const auto& [name, function] : plain) scopes.functions.def(name, function, "input"_a);
}

Tensor is_close(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  const Tensor wanted = cast(b.detach(), DType::float64);
  const Tensor gap = abs(cast(a.detach(), DType::float64) - wanted);
  const Tensor close =
      logical_or(eq(a, b), logical_and(isfinite(gap), le(gap, abs(wanted) * rtol + atol)));
  return equal_nan ? logical_or(close, logical_and(isnan(a), isnan(b))) : close;
}

void define_comparisons(Scopes& scopes) {
  const auto tolerances = [&](const char* name, auto function) {
    scopes.both.def(name, function, "input"_a, "other"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8,
                    "equal_nan"_a = false);
  };
  tolerances("isclose", is_close);
  tolerances("allclose",
             [](const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
               return all(is_close(a, b, rtol, atol, equal_nan)).item() != 0;
             });
  scopes.both.def(
      "equal",
      [](const Tensor& a, const Tensor& b) {
        return a.sizes() == b.sizes() && all(eq(a, b)).item() != 0;
      },
      "input"_a, "other"_a);
  const std::pair<const char*, Unary> tests[] = {
      {"isfinite", isfinite}, {"isinf", isinf}, {"isnan", isnan}};
  for (const auto& [name, function] : tests) scopes.both.def(name, function, "input"_a);
}

}  // namespace

void define_elementwise(Scopes& scopes) {
  const std::pair<const char*, Unary> unary[] = {{"abs", abs},
                                                 {"bitwise_not", bitwise_not},
                                                 {"ceil", ceil},
                                                 {"cos", cos},
                                                 {"erf", erf},
                                                 {"exp", exp},
                                                 {"expm1", expm1},
                                                 {"floor", floor},
                                                 {"log", log},
                                                 {"log1p", log1p},
                                                 {"logical_not", logical_not},
                                                 {"neg", neg},
                                                 {"reciprocal", reciprocal},
                                                 {"relu", relu},
                                                 {"round", round},
                                                 {"rsqrt", rsqrt},
                                                 {"sigmoid", sigmoid},
                                                 {"sign", sign},
                                                 {"sin", sin},
                                                 {"sqrt", sqrt},
                                                 {"square", square},
                                                 {"tanh", tanh},
                                                 {"trunc", trunc},
                                                 {"log2", widely<logarithm<2>>},
                                                 {"log10", widely<logarithm<10>>},
                                                 {"tan", widely<tangent>},
                                                 {"sinh", widely<hyperbolic_sine>},
                                                 {"cosh", hyperbolic_cosine}};
  for (const auto& [name, function] : unary) define_with_write(scopes, name, function);

  const std::pair<const char*, Binary> binary[] = {{"bitwise_and", bitwise_and},
                                                   {"bitwise_or", bitwise_or},
                                                   {"bitwise_xor", bitwise_xor},
                                                   {"floor_divide", floor_divide},
                                                   {"fmod", fmod},
                                                   {"remainder", remainder},
                                                   {"logical_and", logical_and},
                                                   {"logical_or", logical_or},
                                                   {"logical_xor", logical_xor},
                                                   {"eq", eq},
                                                   {"ne", ne},
                                                   {"lt", lt},
                                                   {"le", le},
                                                   {"gt", gt},
                                                   {"ge", ge}};
  for (const auto& [name, function] : binary) define_with_write(scopes, name, function, "other"_a);
  define_with_write(scopes, "pow", static_cast<Binary>(pow), "exponent"_a);
  const std::pair<const char*, Binary> only_pure[] = {
      {"logaddexp", logaddexp}, {"maximum", maximum}, {"minimum", minimum}};
  for (const auto& [name, function] : only_pure)
    scopes.both.def(name, function, "input"_a, "other"_a);

  define_arithmetic(scopes);
  define_selections(scopes);
  define_activations(scopes);
  define_comparisons(scopes);
}

}  // namespace upslope::python
