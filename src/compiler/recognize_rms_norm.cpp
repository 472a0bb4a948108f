// Recognizes x / sqrt(mean(x ^ 2) + epsilon) * weight over the last axis, however the division is
// written. The match runs backward from the last node.
#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/normalization.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

class RmsNormMatcher {
 public:
  explicit RmsNormMatcher(const Graph& graph) : graph_(graph), patterns_(graph) {}

  // x and epsilon, if the value is x divided by its root mean square.
  std::optional<Patterns::Shifted> normalized(ValueId value) const {
    if (patterns_.uses().sole_reader(value) == nullptr) return std::nullopt;
    if (const Node* quotient = patterns_.made_by(value, ScalarOp::div))
      return with_mean_square(quotient->inputs[0], under_root(quotient->inputs[1]));
    const Node* product = patterns_.made_by(value, ScalarOp::mul);
    for (size_t i = 0; product != nullptr && i < 2; ++i) {
      if (auto match =
              with_mean_square(product->inputs[i], under_inverse_root(product->inputs[1 - i])))
        return match;
    }
    return std::nullopt;
  }

 private:
  std::optional<ValueId> under_root(ValueId value) const {
    const Node* root = patterns_.made_by(value, ScalarOp::sqrt);
    return root != nullptr ? std::optional(root->inputs[0]) : std::nullopt;
  }

  std::optional<ValueId> under_inverse_root(ValueId value) const {
    if (const Node* quotient = patterns_.made_by(value, ScalarOp::div)) {
      const bool inverts =
          scalar_in(graph_.values[quotient->inputs[0]], patterns_.type_of(value).rank()) == 1.0;
      return inverts ? under_root(quotient->inputs[1]) : std::nullopt;
    }
    const Node* node = patterns_.uses().producer(value);
    if (node == nullptr) return std::nullopt;
    if (runs(*node, rsqrt_program())) return node->inputs[0];
    return runs(*node, reciprocal_program()) ? under_root(node->inputs[0]) : std::nullopt;
  }

  // Matches if `sum` is mean(x ^ 2) + epsilon.
  std::optional<Patterns::Shifted> with_mean_square(ValueId x, std::optional<ValueId> sum) const {
    const auto terms = sum ? patterns_.as_shifted(*sum) : std::nullopt;
    const Node* mean = terms ? patterns_.mean_behind(terms->rest) : nullptr;
    if (mean == nullptr || !terms || patterns_.base_of(mean->inputs[0], 2) != x ||
        mean->attrs.integers("axes") != Ints{patterns_.type_of(x).rank() - 1})
      return std::nullopt;
    return Patterns::Shifted{x, terms->number};
  }

  const Graph& graph_;
  Patterns patterns_;
};

}  // namespace

Graph recognize_rms_norm(const Graph& graph) {
  const RmsNormMatcher matcher(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    for (size_t i = 0; single_op(node) == ScalarOp::mul && i < 2; ++i) {
      const TensorType& type = graph.values[node.outputs[0]].type;
      const auto match =
          type.dtype == DType::float32 ? matcher.normalized(node.inputs[i]) : std::nullopt;
      if (!match || graph.values[match->rest].type != type) continue;
      const Tensor weight = by_channel(graph.values[node.inputs[1 - i]], type, type.rank() - 1);
      if (weight.defined())
        return call(kRmsNormOp, Tensors{values[match->rest], weight}, {{"epsilon", match->number}});
    }
    return std::nullopt;
  });
}

}  // namespace upslope
