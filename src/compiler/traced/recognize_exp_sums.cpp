#include <algorithm>

#include "compiler/patterns.h"
#include "compiler/traced/passes.h"
#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"

namespace upslope {
namespace {

// sum(exp(x - max(x))), or sum(exp(x)) if `max` is null.
struct Match {
  ValueId x = 0;
  const Node* max = nullptr;
};

bool is_bare(const Node* node, Reduction kind) {
  if (node == nullptr || node->op != &kReduceOp) return false;
  const ReduceOptions options = reduce_options(node->attrs);
  return options.kind == kind && options.keepdim && !options.load && !options.finish &&
         is_floating(options.dtype) && options.dtype == options.compute;
}

// A softmax needs the exponentials themselves, so only a sum whose logarithm is taken matches.
std::optional<Match> match_sum(const Patterns& patterns, const Node& sum) {
  const auto is_log = [](const Node* node) {
    return node != nullptr && single_op(*node) == ScalarOp::log;
  };
  if (!is_bare(&sum, Reduction::sum) ||
      std::ranges::none_of(patterns.uses().readers(sum.outputs[0]), is_log)) {
    return std::nullopt;
  }
  const Node* exp = patterns.made_by(sum.inputs[0], ScalarOp::exp);
  if (exp == nullptr || patterns.type_of(exp->inputs[0]).dtype != sum.attrs.get<DType>("dtype"))
    return std::nullopt;
  const Node* difference = patterns.made_by(exp->inputs[0], ScalarOp::sub);
  const Node* max =
      difference != nullptr ? patterns.uses().producer(difference->inputs[1]) : nullptr;
  if (is_bare(max, Reduction::max) && max->inputs[0] == difference->inputs[0] &&
      patterns.type_of(max->inputs[0]) == patterns.type_of(exp->inputs[0]) &&
      max->attrs.integers("axes") == sum.attrs.integers("axes")) {
    return Match{max->inputs[0], max};
  }
  return Match{exp->inputs[0]};
}

}  // namespace

Graph recognize_exp_sums(const Graph& graph) {
  // The reduction's maximum may drop a NaN, and it gives a finite sum for an infinite maximum.
  static const auto maximum = make_program<2>("max", [](const Expr& peak, const Expr& excess) {
    return scalar::where(scalar::eq(excess, excess), peak, excess);
  });
  static const auto shifted = make_program<2>(
      "logsumexp", [](const Expr& peak, const Expr& excess) { return excess + 1 + peak * 0; });
  static const auto plain = make_program<2>("logsumexp", [](const Expr& peak, const Expr& excess) {
    return (excess + 1) * scalar::exp(peak);
  });
  const Patterns patterns(graph);
  std::unordered_map<const Node*, Match> sums;
  std::unordered_map<const Node*, Tensors> parts;  // by the node of the maximum
  for (const Node& node : graph.nodes) {
    const std::optional<Match> match = match_sum(patterns, node);
    if (!match) continue;
    sums.emplace(&node, *match);
    parts.try_emplace(match->max);
  }
  if (sums.empty()) return graph;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const auto apply = [&](const ProgramPtr& program, const Tensors& operands) {
      return Tensors{elementwise(program, {operands[0], operands[1]}, operands[0].dtype())};
    };
    const auto exp_sum_of = [&](ValueId x) {
      return exp_sum(values[x], node.attrs.integers("axes"));
    };
    if (parts.contains(&node)) return apply(maximum, parts[&node] = exp_sum_of(node.inputs[0]));
    if (!sums.contains(&node)) return std::nullopt;
    const auto [x, max] = sums.at(&node);
    return max != nullptr ? apply(shifted, parts.at(max)) : apply(plain, exp_sum_of(x));
  });
}

}  // namespace upslope
