// Recognizes a logsumexp that is written out. The one reduction that replaces it reads x once, and
// cannot overflow.
#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "ops/movement/views.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The input and the axes of a logsumexp that is written out.
struct LogSumExpMatch {
  ValueId x = 0;
  Ints axes;
};

// Broadcasting ignores leading axes of size 1.
std::span<const Dim> without_leading_ones(const Shape& shape) {
  return {std::ranges::find_if(shape, [](Dim size) { return size != 1; }), shape.end()};
}

bool line_up(const Shape& a, const Shape& b) {
  return std::ranges::equal(without_leading_ones(a), without_leading_ones(b));
}

class LogSumExpMatcher {
 public:
  explicit LogSumExpMatcher(const Graph& graph) : graph_(graph), uses_(graph) {}

  // log(sum(exp(x)))
  std::optional<LogSumExpMatch> plain(const Node* log) const {
    if (log == nullptr || single_op(*log) != ScalarOp::log) return std::nullopt;
    const Node* sum = behind_reshapes(log->inputs[0]);
    if (!is_reduction(sum, Reduction::sum)) return std::nullopt;
    const Node* exp = uses_.producer(sum->inputs[0]);
    if (exp == nullptr || single_op(*exp) != ScalarOp::exp) return std::nullopt;
    return LogSumExpMatch{exp->inputs[0], sum->attrs.integers("axes")};
  }

  // maximum + log(sum(exp(x - maximum))), where the maximum is x's, over the same axes.
  std::optional<LogSumExpMatch> shifted(ValueId maximum, ValueId log) const {
    const std::optional<LogSumExpMatch> inner = plain(behind_reshapes(log));
    const Node* difference = inner ? uses_.producer(inner->x) : nullptr;
    if (difference == nullptr || single_op(*difference) != ScalarOp::sub) return std::nullopt;
    const ValueId x = difference->inputs[0];
    const Node* max = behind_reshapes(difference->inputs[1]);
    if (!is_reduction(max, Reduction::max) || max != behind_reshapes(maximum) ||
        max->inputs[0] != x || max->attrs.integers("axes") != inner->axes) {
      return std::nullopt;
    }
    // Each row must get its own maximum, both where that is subtracted and where it is added back.
    Shape kept = shape_of(x);
    for (const int64_t axis : inner->axes) kept[axis] = 1;
    const bool is_aligned = shape_of(inner->x) == shape_of(x) &&
                            line_up(shape_of(difference->inputs[1]), kept) &&
                            line_up(shape_of(maximum), shape_of(log));
    return is_aligned ? std::optional(LogSumExpMatch{x, inner->axes}) : std::nullopt;
  }

  std::optional<LogSumExpMatch> ending_at(const Node& node) const {
    if (single_op(node) != ScalarOp::add) return plain(&node);
    const std::optional<LogSumExpMatch> match = shifted(node.inputs[0], node.inputs[1]);
    return match ? match : shifted(node.inputs[1], node.inputs[0]);
  }

 private:
  const Shape& shape_of(ValueId value) const { return graph_.values[value].type.shape; }

  const Node* behind_reshapes(ValueId value) const {
    return uses_.producer(before_reshapes(uses_, value));
  }

  static bool is_reduction(const Node* node, Reduction kind) {
    if (node == nullptr || node->op != &kReduceOp) return false;
    const ReduceOptions options = reduce_options(node->attrs);
    return options.kind == kind && !options.load && !options.finish && is_floating(options.dtype);
  }

  const Graph& graph_;
  Uses uses_;
};

}  // namespace

Graph recognize_logsumexp(const Graph& graph) {
  const LogSumExpMatcher matcher(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const std::optional<LogSumExpMatch> match = matcher.ending_at(node);
    if (!match) return std::nullopt;
    const TensorType& type = graph.values[node.outputs[0]].type;
    return Tensors{reshape(
        reduce(Reduction::logsumexp, values[match->x], match->axes, true, type.dtype), type.shape)};
  });
}

}  // namespace upslope
