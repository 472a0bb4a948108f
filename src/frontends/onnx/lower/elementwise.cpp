#include "ops/elementwise/elementwise.h"

#include <algorithm>

#include "core/dtype.h"
#include "frontends/onnx/lower/chooser.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/creation.h"
#include "ops/elementwise/formulas.h"
#include "ops/movement/movement.h"
#include "ops/special/functions.h"
#include "ops/special/numbers.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Tensor&, const Tensor&);
using OnSizes = Dim (*)(Dim, Dim);

// Sizes are combined now, so that the shapes that they feed stay known.
Operand combine_sizes(const Operand& a, const Operand& b, OnSizes combine) {
  const Shape shape = broadcast_shapes("arithmetic", a.tensor.shape(), b.tensor.shape());
  Shape result = Operand{expand(a.tensor, shape), a.holds_sizes}.sizes();
  const Shape right = Operand{expand(b.tensor, shape), b.holds_sizes}.sizes();
  for (size_t i = 0; i < result.size(); ++i) result[i] = combine(result[i], right[i]);
  return sizes_operand(result, to_sizes(shape), (a.holds_sizes ? a : b).declared);
}

Operand apply(const Operand& a, const Operand& b, Binary function, OnSizes on_sizes) {
  if (on_sizes != nullptr && (a.holds_sizes || b.holds_sizes) && a.is_known_sizes() &&
      b.is_known_sizes()) {
    return combine_sizes(a, b, on_sizes);
  }
  const Tensor left = a.data();
  const Tensor right = b.data();
  if (left.dtype() != right.dtype()) {
    fail("the inputs are {} and {}, but must have one type", left.dtype(), right.dtype());
  }
  return {function(left, right)};
}

// Applies a binary function to any number of inputs, from left to right.
Lowering variadic(Binary function, OnSizes on_sizes = nullptr) {
  return [=](const Node& node) {
    Operand result = node.operand(0);
    for (size_t i = 1; i < node.input_count(); ++i) {
      result = apply(result, node.operand(i), function, on_sizes);
    }
    return Outputs{result};
  };
}

// Before opset 7, the second input lines up with the first from the attribute `axis` on.
Operand second_operand(const Node& node) {
  const Operand& b = node.operand(1);
  if (node.opset() >= 7) return b;
  node.ignore({"broadcast", "axis"});  // without `broadcast` the shapes are equal
  Shape shape = b.tensor.shape();
  if (!node.flag("broadcast") || !node.has("axis") || product(shape) == 1) return b;
  const Tensor& a = node.operand(0).tensor;
  const int64_t rank = a.rank() - node.axis(0, a.rank());
  if (b.tensor.rank() > rank)
    fail("{} does not fit in {} from axis {} on", shape, a.shape(), node.integer("axis"));
  shape.resize(rank, 1);
  return {reshape(b.data(), shape)};
}

Lowering binary(Binary function, OnSizes on_sizes = nullptr) {
  return [=](const Node& node) {
    return Outputs{apply(node.operand(0), second_operand(node), function, on_sizes)};
  };
}

Tensor divide(const Tensor& a, const Tensor& b) {
  return elementwise(program_of(ScalarOp::div), {a, b}, a.dtype());
}

// ONNX's integer division rounds toward zero, and a difference of sizes can be negative.
Dim divide_sizes(Dim a, Dim b) {
  if (surely_less(b, 0)) return 0 - divide_sizes(a, 0 - b);
  if (surely_not_negative(a)) return floor_div(a, b);
  return floor_div(max(a, 0), b) - floor_div(max(0 - a, 0), b);
}

Outputs lower_mod(const Node& node) {
  if (node.flag("fmod")) return binary(fmod)(node);
  return binary(remainder, [](Dim a, Dim b) { return a - floor_div(a, b) * b; })(node);
}

Tensor lower_pow(const Node& node) {
  const Tensor base = node.input(0);
  Tensor exponent = second_operand(node).data();
  if (!is_floating(base.dtype()) && is_floating(exponent.dtype())) {
    return cast(pow(cast(base, DType::float64), exponent), base.dtype());
  }
  if (is_floating(base.dtype()) && !is_traced(exponent) && exponent.numel() == 1 &&
      exponent.rank() <= base.rank()) {
    exponent = exponent.item();
  }
  return cast(pow(base, exponent), base.dtype());
}

// Exporters compare sizes with -1 and the like. If the answer is the same whatever the named sizes
// are, it becomes a constant, so that the shapes that follow from it stay known.
Outputs lower_equal(const Node& node) {
  const Operand& a = node.operand(0);
  const Operand& b = node.operand(1);
  if (!(a.holds_sizes || b.holds_sizes) || !a.is_known_sizes() || !b.is_known_sizes())
    return binary(eq)(node);
  const Operand answers = combine_sizes(a, b, [](Dim x, Dim y) -> Dim {
    if (surely_not_negative(x - y - 1) || surely_not_negative(y - x - 1)) return 0;
    return x == y ? 1 : Dim::named("undecided");
  });
  if (!answers.holds_sizes) return {{cast(answers.tensor, DType::boolean)}};
  Outputs outputs = binary(eq)(node);
  // An If may need to know which question this is.
  if (answers.tensor.numel() == 1) outputs[0].hints = {equality_of(a.sizes()[0], b.sizes()[0])};
  return outputs;
}

Outputs lower_where(const Node& node) {
  const Operand& a = node.operand(1);
  const Operand& b = node.operand(2);
  const Tensor condition = node.input(0);
  if (is_traced(condition) || !(a.holds_sizes || b.holds_sizes) || !a.is_known_sizes() ||
      !b.is_known_sizes()) {
    return {{where(condition, a.data(), b.data())}};
  }
  const auto codes = [](const Operand& x) {
    return sizes_operand(x.sizes(), x.tensor.sizes()).tensor;
  };
  const Tensor chosen = where(condition, codes(a), codes(b));
  return {sizes_operand(Operand{chosen, true}.sizes(), chosen.sizes(),
                        (a.holds_sizes ? a : b).declared)};
}

Tensor lower_bit_shift(const Node& node) {
  const bool is_left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return (is_left ? bitwise_left_shift : bitwise_right_shift)(node.input(0), node.input(1));
}

// cosh() takes twice the exponentials, for the sake of a gradient that a model does not need.
Tensor lower_cosh(const Node& node) {
  return apply_formula("Cosh", node.input(0),
                       [](const Expr& x) { return (scalar::exp(x) + scalar::exp(-x)) * 0.5; });
}

Tensor lower_is_inf(const Node& node) {
  const Tensor x = node.input(0);
  return logical_and(isinf(x), where(lt(x, 0), node.flag("detect_negative", true),
                                     node.flag("detect_positive", true)));
}

}  // namespace

void add_elementwise_lowerings(Lowerings& table) {
  const std::pair<const char*, Unary> unary[] = {{"Abs", abs},
                                                 {"Acos", acos},
                                                 {"Acosh", acosh},
                                                 {"Asin", asin},
                                                 {"Asinh", asinh},
                                                 {"Atan", atan},
                                                 {"Atanh", atanh},
                                                 {"BitwiseNot", bitwise_not},
                                                 {"Ceil", ceil},
                                                 {"Cos", cos},
                                                 {"Erf", erf},
                                                 {"Exp", exp},
                                                 {"Expm1", expm1},
                                                 {"Floor", floor},
                                                 {"IsNaN", isnan},
                                                 {"Log", log},
                                                 {"Log1p", log1p},
                                                 {"Not", logical_not},
                                                 {"Reciprocal", reciprocal},
                                                 {"Round", round},
                                                 {"Sign", sign},
                                                 {"Sin", sin},
                                                 {"Sinh", sinh},
                                                 {"Sqrt", sqrt},
                                                 {"Tan", tan}};
  for (const auto& entry : unary) {
    table[entry.first] =
        one_output([apply = entry.second](const Node& node) { return apply(node.input(0)); });
  }
  const std::pair<const char*, Binary> plain_binary[] = {{"And", logical_and},
                                                         {"BitwiseAnd", bitwise_and},
                                                         {"BitwiseOr", bitwise_or},
                                                         {"BitwiseXor", bitwise_xor},
                                                         {"Greater", gt},
                                                         {"GreaterOrEqual", ge},
                                                         {"Less", lt},
                                                         {"LessOrEqual", le},
                                                         {"Or", logical_or},
                                                         {"Xor", logical_xor}};
  for (const auto& [name, function] : plain_binary) table[name] = binary(function);

  table["Add"] = binary(add, [](Dim a, Dim b) { return a + b; });
  table["Sub"] = binary(sub, [](Dim a, Dim b) { return a - b; });
  table["Mul"] = binary(mul, [](Dim a, Dim b) { return a * b; });
  table["Div"] = binary(divide, divide_sizes);
  table["Mod"] = lower_mod;
  table["Pow"] = one_output(lower_pow);
  table["Min"] = variadic(minimum, min);
  table["Max"] = variadic(maximum, max);
  table["Sum"] = variadic(add);
  table["Mean"] = one_output(
      [](const Node& node) { return variadic(add)(node)[0].data() / node.input_count(); });
  table["Where"] = lower_where;
  table["Equal"] = lower_equal;
  table["Neg"] = [](const Node& node) {
    const Operand& x = node.operand(0);
    return Outputs{x.holds_sizes ? combine_sizes(x, x, [](Dim size, Dim) { return 0 - size; })
                                 : Operand{neg(x.tensor)}};
  };
  table["BitShift"] = one_output(lower_bit_shift);
  table["Cosh"] = one_output(lower_cosh);
  table["IsInf"] = one_output(lower_is_inf);

  table["Identity"] = [](const Node& node) { return Outputs{node.operand(0)}; };
}

}  // namespace upslope::onnx
