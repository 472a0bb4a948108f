#include "ops/elementwise/activations.h"

#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

using Activation = Tensor (*)(const Tensor& x, NextParameter next);

template <Tensor (*Function)(const Tensor&)>
Tensor plain(const Tensor& x, NextParameter) {
  return Function(x);
}

Tensor hard_sigmoid(const Tensor& x, NextParameter next) {
  const double slope = next("alpha", 0.2);
  return clamp(x * slope + next("beta", 0.5), 0, 1);
}

Tensor celu(const Tensor& x, NextParameter next) {
  return apply_formula("celu", x, [alpha = next("alpha", 1)](const Expr& v) {
    return scalar::relu(v) + scalar::minimum(0, alpha * scalar::expm1(v / alpha));
  });
}

Tensor selu(const Tensor& x, NextParameter next) {
  const double alpha = next("alpha", 1.67326319217681884765625);
  return elu(x, alpha) * next("gamma", 1.05070102214813232421875);
}

Tensor shrink(const Tensor& x, NextParameter next) {
  const double bound = next("lambd", 0.5);
  const double bias = next("bias", 0);
  return cast(where(lt(x, -bound), x + bias, where(gt(x, bound), x - bias, 0)), x.dtype());
}

const std::map<std::string, Activation> kActivations = {
    {"Celu", celu},
    {"Elu", [](const Tensor& x, NextParameter next) { return elu(x, next("alpha", 1)); }},
    {"HardSigmoid", hard_sigmoid},
    {"HardSwish", plain<hardswish>},
    {"LeakyRelu",
     [](const Tensor& x, NextParameter next) { return leaky_relu(x, next("alpha", 0.01)); }},
    {"Mish", plain<mish>},
    {"Relu", plain<relu>},
    {"Selu", selu},
    {"Shrink", shrink},
    {"Sigmoid", plain<sigmoid>},
    {"Softplus", plain<softplus>},
    {"Softsign", [](const Tensor& x, NextParameter) { return x / (abs(x) + 1); }},
    {"Swish",
     [](const Tensor& x, NextParameter next) { return x * sigmoid(x * next("alpha", 1)); }},
    {"Tanh", plain<tanh>},
    {"ThresholdedRelu",
     [](const Tensor& x, NextParameter next) { return where(gt(x, next("alpha", 1)), x, 0); }}};

Tensor lower_gelu(const Node& node) {
  return gelu(node.input(0), node.choice("approximate", {"none", "tanh"}) == "tanh");
}

Tensor lower_clip(const Node& node) {
  const auto bound = [&](size_t index, const char* name) {
    if (node.moves_later(index, name, 11))
      return node.has(name) ? Tensor(node.real(name)) : Tensor();
    return node.has_input(index) ? reshape(node.input(index), {}) : Tensor();
  };
  const Tensor low = bound(1, "min");
  const Tensor high = bound(2, "max");
  return low.defined() || high.defined() ? clamp(node.input(0), low, high) : node.input(0);
}

// Before opset 7 a vector of slopes lies along the channels, not along the last axis.
Tensor lower_prelu(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor slope = node.input(1);
  const bool is_by_channel = node.opset() < 7 && slope.rank() == 1 && x.rank() > 2;
  return broadcast_prelu(x, is_by_channel ? along_axis(slope, 1, x.rank()) : slope);
}

}  // namespace

Tensor activate(const std::string& name, const Tensor& x, NextParameter next) {
  if (const auto found = kActivations.find(name); found != kActivations.end())
    return found->second(x, next);
  if (name != "Affine" && name != "ParametricSoftplus" && name != "ScaledTanh")
    fail("the activation '{}' is not supported", name);
  const double alpha = next("alpha", 1);
  if (name == "Affine") return x * alpha + next("beta", 0);
  const Tensor scaled = x * next("beta", 1);
  return (name == "ScaledTanh" ? tanh(scaled) : softplus(scaled)) * alpha;
}

Tensor lower_activation(const Node& node, const std::string& name) {
  return activate(name, node.input(0), [&](const std::string& parameter, double fallback) {
    if (name == "Selu" && node.opset() < 6) fallback = parameter == "alpha" ? 1.6732F : 1.0507F;
    return node.real(parameter, fallback);
  });
}

void add_activation_lowerings(Lowerings& table) {
  for (const auto& entry : kActivations) {
    table[entry.first] =
        one_output([name = entry.first](const Node& node) { return lower_activation(node, name); });
  }
  table["Clip"] = one_output(lower_clip);
  table["GeGLU"] = one_output([](const Node& node) { return lower_gelu(node) * node.input(1); });
  table["Gelu"] = one_output(lower_gelu);
  table["PRelu"] = one_output(lower_prelu);
  table["SwiGLU"] =
      one_output([](const Node& node) { return lower_activation(node, "Swish") * node.input(1); });
}

}  // namespace upslope::onnx
