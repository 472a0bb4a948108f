#include "core/dtype.h"
#include "frontends/onnx/lowerings.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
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

// Over any number of inputs.
Lowering folding(Binary function, OnSizes on_sizes = nullptr) {
  return [=](const Node& node) {
    Operand result = node.operand(0);
    for (size_t i = 1; i < node.input_count(); ++i) {
      result = apply(result, node.operand(i), function, on_sizes);
    }
    return Outputs{result};
  };
}

Lowering binary(Binary function, OnSizes on_sizes = nullptr) {
  return [=](const Node& node) {
    return Outputs{apply(node.operand(0), node.operand(1), function, on_sizes)};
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
  Tensor exponent = node.input(1);
  if (!is_floating(base.dtype()) && is_floating(exponent.dtype())) {
    return cast(pow(cast(base, DType::float64), exponent), base.dtype());
  }
  if (is_floating(base.dtype()) && !is_traced(exponent) && exponent.numel() == 1 &&
      exponent.rank() <= base.rank()) {
    exponent = exponent.item();
  }
  return cast(pow(base, exponent), base.dtype());
}

Tensor lower_clip(const Node& node) {
  const auto bound = [&](size_t index, const char* name) {
    if (node.opset() < 11) return node.has(name) ? Tensor(node.real(name)) : Tensor();
    return node.has_input(index) ? reshape(node.input(index), {}) : Tensor();
  };
  const Tensor low = bound(1, "min");
  const Tensor high = bound(2, "max");
  return low.defined() || high.defined() ? clamp(node.input(0), low, high) : node.input(0);
}

Outputs cast_to(const Node& node, DType dtype) {
  node.ignore({"saturate", "round_mode"});  // only for the float8 types
  const Operand& x = node.operand(0);
  if (x.holds_sizes && (dtype == DType::int64 || dtype == DType::int32)) {
    return {{x.tensor, true, dtype}};
  }
  return {{cast(x.data(), dtype)}};
}

Tensor lower_gelu(const Node& node) {
  const std::string form = node.text("approximate", "none");
  if (form != "none" && form != "tanh") fail("the approximation '{}' is not supported", form);
  return gelu(node.input(0), form == "tanh");
}

Tensor lower_is_inf(const Node& node) {
  const Tensor x = node.input(0);
  return logical_and(isinf(x), where(lt(x, 0), node.flag("detect_negative", true),
                                     node.flag("detect_positive", true)));
}

Tensor lower_dropout(const Node& node) {
  node.ignore({"ratio", "seed"});
  const Tensor training = node.optional_input(2);
  if (training.defined() && (is_traced(training) || training.item() != 0)) {
    fail("training mode is not supported; export the model in evaluation mode");
  }
  return node.input(0);
}

}  // namespace

void add_elementwise_lowerings(Lowerings& table) {
  const std::pair<const char*, Unary> unary[] = {{"Abs", abs},
                                                 {"BitwiseNot", bitwise_not},
                                                 {"Ceil", ceil},
                                                 {"Cos", cos},
                                                 {"Erf", erf},
                                                 {"Exp", exp},
                                                 {"Expm1", expm1},
                                                 {"Floor", floor},
                                                 {"HardSwish", hardswish},
                                                 {"IsNaN", isnan},
                                                 {"Log", log},
                                                 {"Log1p", log1p},
                                                 {"Neg", neg},
                                                 {"Not", logical_not},
                                                 {"Reciprocal", reciprocal},
                                                 {"Relu", relu},
                                                 {"Round", round},
                                                 {"Sigmoid", sigmoid},
                                                 {"Sign", sign},
                                                 {"Sin", sin},
                                                 {"Softplus", softplus},
                                                 {"Sqrt", sqrt},
                                                 {"Tanh", tanh}};
  for (const auto& entry : unary) {
    table[entry.first] =
        one_output([apply = entry.second](const Node& node) { return apply(node.input(0)); });
  }
  const std::pair<const char*, Binary> plain_binary[] = {{"And", logical_and},
                                                         {"BitwiseAnd", bitwise_and},
                                                         {"BitwiseOr", bitwise_or},
                                                         {"BitwiseXor", bitwise_xor},
                                                         {"Equal", eq},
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
  table["Min"] = folding(minimum, min);
  table["Max"] = folding(maximum, max);
  table["Sum"] = folding(add);
  table["Mean"] = one_output(
      [](const Node& node) { return folding(add)(node)[0].data() / node.input_count(); });
  table["Where"] = one_output(
      [](const Node& node) { return where(node.input(0), node.input(1), node.input(2)); });
  table["Clip"] = one_output(lower_clip);
  table["IsInf"] = one_output(lower_is_inf);

  table["Cast"] = [](const Node& node) { return cast_to(node, dtype_from(node.integer("to"))); };
  table["CastLike"] = [](const Node& node) { return cast_to(node, node.input(1).dtype()); };
  table["Identity"] = [](const Node& node) { return Outputs{node.operand(0)}; };
  table["Dropout"] = [](const Node& node) {
    const Tensor x = lower_dropout(node);
    return Outputs{{x}, {repeated(1, x.shape(), node.opset() < 10 ? x.dtype() : DType::boolean)}};
  };

  table["Elu"] =
      one_output([](const Node& node) { return elu(node.input(0), node.real("alpha", 1)); });
  table["Gelu"] = one_output(lower_gelu);
  table["HardSigmoid"] = one_output([](const Node& node) {
    return clamp(node.input(0) * node.real("alpha", 0.2) + node.real("beta", 0.5), 0, 1);
  });
  table["LeakyRelu"] = one_output(
      [](const Node& node) { return leaky_relu(node.input(0), node.real("alpha", 0.01)); });
  table["PRelu"] = one_output([](const Node& node) {
    const Tensor x = node.input(0);
    return where(lt(x, 0), x * node.input(1), x);
  });
  table["Swish"] = one_output([](const Node& node) {
    return node.input(0) * sigmoid(node.input(0) * node.real("alpha", 1));
  });
}

}  // namespace upslope::onnx
