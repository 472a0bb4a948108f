// Recognizes (x - mean(x)) / sqrt(mean((x - mean(x)) ^ 2) + epsilon), with an optional constant
// weight and bias. The match runs backward from the last node.
#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "ops/reduce/normalization.h"

namespace upslope {
namespace {

struct LayerNormMatch {
  ValueId x = 0;
  Ints axes;
  double epsilon = 0;
  std::optional<ValueId> weight;
  std::optional<ValueId> bias;
};

class LayerNormMatcher {
 public:
  explicit LayerNormMatcher(const Graph& graph) : graph_(graph), patterns_(graph) {}

  // The normalized value, maybe times a weight, maybe plus a bias.
  std::optional<LayerNormMatch> ending_at(ValueId value) const {
    const auto weighted = [&](ValueId inner) {
      const auto match = beside_constant(inner, ScalarOp::mul, &LayerNormMatch::weight,
                                         [&](ValueId id) { return normalized(id); });
      return match ? match : normalized(inner);
    };
    const auto match = beside_constant(value, ScalarOp::add, &LayerNormMatch::bias, weighted);
    return match ? match : weighted(value);
  }

 private:
  // Matches op(constant, something that `inner` matches), and records the constant as `role`.
  std::optional<LayerNormMatch> beside_constant(
      ValueId value, ScalarOp op, std::optional<ValueId> LayerNormMatch::* role,
      FunctionRef<std::optional<LayerNormMatch>(ValueId)> inner) const {
    const Node* node = patterns_.made_by(value, op);
    for (size_t i = 0; node != nullptr && i < 2; ++i) {
      const ValueId other = node->inputs[1 - i];
      if (!graph_.values[node->inputs[i]].constant.defined() ||
          patterns_.uses().sole_reader(other) != node ||
          patterns_.type_of(other) != patterns_.type_of(value)) {
        continue;
      }
      std::optional<LayerNormMatch> match = inner(other);
      if (match) (*match).*role = node->inputs[i];
      return match;
    }
    return std::nullopt;
  }

  // x - mean(x)
  std::optional<LayerNormMatch> centred(ValueId value) const {
    const Node* difference = patterns_.made_by(value, ScalarOp::sub);
    const Node* mean =
        difference != nullptr ? patterns_.mean_behind(difference->inputs[1]) : nullptr;
    if (mean == nullptr || mean->inputs[0] != difference->inputs[0]) return std::nullopt;
    return LayerNormMatch{.x = difference->inputs[0], .axes = mean->attrs.integers("axes")};
  }

  // centred / sqrt(mean(centred ^ 2) + epsilon)
  std::optional<LayerNormMatch> normalized(ValueId value) const {
    const Node* quotient = patterns_.made_by(value, ScalarOp::div);
    const Node* root =
        quotient != nullptr ? patterns_.made_by(quotient->inputs[1], ScalarOp::sqrt) : nullptr;
    const auto with_epsilon =
        root != nullptr ? patterns_.as_shifted(root->inputs[0]) : std::nullopt;
    const Node* variance = with_epsilon ? patterns_.mean_behind(with_epsilon->rest) : nullptr;
    const auto squared =
        variance != nullptr ? patterns_.base_of(variance->inputs[0], 2) : std::nullopt;
    if (!squared || !with_epsilon) return std::nullopt;
    std::optional<LayerNormMatch> match = centred(quotient->inputs[0]);
    const std::optional<LayerNormMatch> again = centred(*squared);
    if (!match || !again || again->x != match->x || again->axes != match->axes ||
        variance->attrs.integers("axes") != match->axes) {
      return std::nullopt;
    }
    match->epsilon = with_epsilon->number;
    return match;
  }

  const Graph& graph_;
  Patterns patterns_;
};

}  // namespace

Graph recognize_layer_norm(const Graph& graph) {
  const LayerNormMatcher matcher(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const std::optional<LayerNormMatch> match =
        single_op(node) ? matcher.ending_at(node.outputs[0]) : std::nullopt;
    if (!match) return std::nullopt;
    const auto tensor_of = [&](std::optional<ValueId> id) { return id ? values[*id] : Tensor(); };
    return Tensors{layer_norm_over(values[match->x], match->axes, tensor_of(match->weight),
                                   tensor_of(match->bias), match->epsilon)};
  });
}

}  // namespace upslope
