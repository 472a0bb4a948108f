// Recognizes SiLU, and both forms of GELU, with their factors in any order:
//   x * sigmoid(x),  0.5 * x * (1 + erf(x / sqrt(2))),  0.5 * x * (1 + tanh(a cubic in x))
#include <cmath>
#include <numbers>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Exporters round their constants to float32.
bool is_about(double number, double wanted) { return std::abs(number / wanted - 1) < 2e-6; }

// Whether the value is `number` times x to that power.
bool is_term(const Patterns& patterns, ValueId value, double number, ValueId x, size_t power) {
  const Patterns::Product product = patterns.as_product(value, x);
  return is_about(product.number, number) && product.factors == std::vector(power, x);
}

// sqrt(2 / pi) * (x + 0.044715 x^3), or sqrt(2 / pi) * x * (1 + 0.044715 x^2).
bool is_tanh_argument(const Patterns& patterns, ValueId value, ValueId x) {
  constexpr double kCubic = 0.044715;
  auto [number, factors] = patterns.as_product(value, x);
  const size_t taken_out = std::erase(factors, x);
  if (!is_about(number, std::numbers::sqrt2 * std::numbers::inv_sqrtpi) || factors.size() != 1)
    return false;
  if (taken_out == 1) {
    const auto sum = patterns.as_shifted(factors[0]);
    return sum && sum->number == 1 && is_term(patterns, sum->rest, kCubic, x, 2);
  }
  const Node* sum = patterns.made_by(factors[0], ScalarOp::add);
  return taken_out == 0 && sum != nullptr &&
         ((sum->inputs[0] == x && is_term(patterns, sum->inputs[1], kCubic, x, 3)) ||
          (sum->inputs[1] == x && is_term(patterns, sum->inputs[0], kCubic, x, 3)));
}

// x, if the value is x * sigmoid(x).
std::optional<ValueId> silu_argument(const Patterns& patterns, ValueId value) {
  const Node* product = patterns.made_by(value, ScalarOp::mul);
  for (size_t i = 0; product != nullptr && i < 2; ++i) {
    const Node* gate = patterns.made_by(product->inputs[i], ScalarOp::sigmoid);
    if (gate != nullptr && gate->inputs[0] == product->inputs[1 - i]) return gate->inputs[0];
  }
  return std::nullopt;
}

}  // namespace

Graph recognize_activations(const Graph& graph) {
  const Patterns patterns(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (!single_op(node) || patterns.type_of(node.outputs[0]).dtype == DType::float64)
      return std::nullopt;
    if (const auto x = silu_argument(patterns, node.outputs[0])) return Tensors{silu(values[*x])};
    const auto [number, factors] = patterns.as_product(node.outputs[0]);
    for (size_t i = 0; number == 0.5 && factors.size() == 2 && i < 2; ++i) {
      const ValueId x = factors[i];
      const auto gate = patterns.as_shifted(factors[1 - i]);
      if (!gate || gate->number != 1 || patterns.type_of(x) != patterns.type_of(node.outputs[0]))
        continue;
      const Node* erf = patterns.made_by(gate->rest, ScalarOp::erf);
      if (erf != nullptr && is_term(patterns, erf->inputs[0], 1 / std::numbers::sqrt2, x, 1))
        return Tensors{gelu(values[x])};
      const Node* tanh = patterns.made_by(gate->rest, ScalarOp::tanh);
      if (tanh != nullptr && is_tanh_argument(patterns, tanh->inputs[0], x))
        return Tensors{gelu(values[x], true)};
    }
    return std::nullopt;
  });
}

}  // namespace upslope
