// Recognizes attention as exporters write it out, and replaces it by one node, whose kernel never
// stores the whole matrix of scores. The match runs backward from the second matmul. The steps
// between the first matmul and the softmax (a scale, masks) become the node's `score` program.
#include <algorithm>
#include <cmath>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "core/dtype.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/attention.h"
#include "ops/gemm/matmul.h"
#include "ops/movement/views.h"
#include "ops/reduce/softmax.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr size_t kMaxSteps = 12;

// matmul(softmax(steps(matmul(queries, keys))), values)
struct AttentionMatch {
  const Node* first_matmul = nullptr;
  std::vector<std::pair<const Node*, ValueId>> steps;  // each with its input that holds the scores
  bool zeroes_nan = false;
  // Exporters merge the batch and head axes for the matmuls, and split them for the mask.
  bool is_reshaped = false;
  std::optional<Shape> masked_shape;  // if so, the shape of the scores where the masks apply
};

class AttentionMatcher {
 public:
  explicit AttentionMatcher(const Graph& graph) : graph_(graph), patterns_(graph) {}

  std::optional<AttentionMatch> ending_at(const Node& node) const {
    if (node.op != &kMatmulOp) return std::nullopt;
    AttentionMatch match;
    ValueId weights = behind_reshapes(node.inputs[0], match);
    if (!has_one_reader(weights)) return std::nullopt;
    if (const auto source = before_zeroing_nan(weights)) {
      match.zeroes_nan = true;
      weights = *source;
    }
    const Node* softmax = patterns_.uses().producer(weights);
    if (softmax == nullptr || softmax->op != &kSoftmaxOp ||
        softmax->attrs.integers("axes") != Ints{patterns_.type_of(weights).rank() - 1} ||
        !find_first_matmul(softmax->inputs[0], match)) {
      return std::nullopt;
    }
    const auto dtype = patterns_.type_of(match.first_matmul->outputs[0]).dtype;
    return dtype == patterns_.type_of(node.outputs[0]).dtype && fits_reshapes(match, node)
               ? std::optional(match)
               : std::nullopt;
  }

  // If an operand of the first matmul is x times a number of at most 1, returns x, and multiplies
  // `scale` by the number, for the kernel to apply.
  ValueId before_scale(ValueId value, double& scale) const {
    const auto [number, factors] = patterns_.as_product(value);
    if (factors.size() != 1 || !(std::abs(number) <= 1 && std::abs(number) > 1e-6) ||
        patterns_.type_of(factors[0]) != patterns_.type_of(value)) {
      return value;
    }
    scale *= number;
    return factors[0];
  }

 private:
  const Shape& shape_of(ValueId value) const { return patterns_.type_of(value).shape; }
  bool has_one_reader(ValueId value) const {
    return patterns_.uses().sole_reader(value) != nullptr;
  }

  // Looks back through the reshapes that only regroup the batch axes.
  ValueId behind_reshapes(ValueId value, AttentionMatch& match) const {
    const Node* node = patterns_.uses().producer(value);
    if (node == nullptr || node->op != &kReshapeOp || !has_one_reader(value)) return value;
    const Shape& from = shape_of(node->inputs[0]);
    const Shape& to = shape_of(value);
    if (!have_equal_matrices(from, to)) return value;
    match.is_reshaped = match.is_reshaped || from != to;
    return behind_reshapes(node->inputs[0], match);
  }

  // x, if the value is where(isnan(x), 0, x).
  std::optional<ValueId> before_zeroing_nan(ValueId value) const {
    const Node* choice = patterns_.uses().producer(value);
    if (choice == nullptr || single_op(*choice) != ScalarOp::where) return std::nullopt;
    const ValueId x = choice->inputs[2];
    const Node* test = patterns_.uses().producer(choice->inputs[0]);
    const bool matches =
        test != nullptr && single_op(*test) == ScalarOp::ne && test->inputs == std::vector{x, x} &&
        scalar_in(graph_.values[choice->inputs[1]], patterns_.type_of(x).rank()) == 0.0 &&
        patterns_.uses().readers(x).size() == 2;
    return matches ? std::optional(x) : std::nullopt;
  }

  // Follows the scores back through elementwise steps. Leaves `match` alone if that fails.
  bool find_first_matmul(ValueId scores, AttentionMatch& match, size_t depth = 0) const {
    AttentionMatch tried = match;
    scores = behind_reshapes(scores, tried);
    const Node* node = patterns_.uses().producer(scores);
    if (node == nullptr || !has_one_reader(scores) || depth > kMaxSteps) return false;
    if (node->op == &kMatmulOp) {
      match = std::move(tried);
      match.first_matmul = node;
      return true;
    }
    const DType dtype = patterns_.type_of(scores).dtype;
    if (node->op != &kElementwiseOp || node->attrs.get<DType>("compute") != compute_type(dtype))
      return false;
    for (const ValueId input : node->inputs) {
      const bool is_score = patterns_.type_of(input).dtype == dtype &&
                            std::ranges::count(node->inputs, input) == 1 &&
                            may_be_equal(shape_of(input), shape_of(scores));
      if (!is_score || !find_first_matmul(input, tried, depth + 1)) continue;
      tried.steps.emplace_back(node, input);
      match = std::move(tried);
      return true;
    }
    return false;
  }

  // With reshapes, the fused node works in the one shape that the masks are for. That is right
  // only if all masks agree on it, and nothing but a mask broadcasts. Sets `masked_shape`.
  bool fits_reshapes(AttentionMatch& match, const Node& last) const {
    if (!match.is_reshaped) return true;
    for (const auto& [step, score] : match.steps) {
      const auto is_mask = [&, score = score](ValueId id) {
        return id != score && product(shape_of(id)) != 1;
      };
      if (shape_of(step->outputs[0]) != shape_of(score)) return false;
      if (std::ranges::none_of(step->inputs, is_mask)) continue;
      if (match.masked_shape && *match.masked_shape != shape_of(score)) return false;
      match.masked_shape = shape_of(score);
    }
    if (!match.masked_shape) match.masked_shape = shape_of(match.first_matmul->outputs[0]);
    return std::ranges::all_of(std::array{match.first_matmul, &last}, [&](const Node* node) {
      const Shape& a = shape_of(node->inputs[0]);
      const Shape& b = shape_of(node->inputs[1]);
      return std::equal(a.begin(), a.end() - 2, b.begin(), b.end() - 2);
    });
  }

  const Graph& graph_;
  Patterns patterns_;
};

// Exporters write a mask even where it hides nothing.
bool adds_zeros(const Graph& graph, const Node& step, ValueId score) {
  if (single_op(step) != ScalarOp::add ||
      graph.values[step.outputs[0]].type != graph.values[score].type)
    return false;
  const Tensor& mask = graph.values[step.inputs[step.inputs[0] == score ? 1 : 0]].constant;
  return mask.defined() && surely_all(eq(mask, 0));
}

// Composes the steps into the options' `score` program.
void add_steps(const Graph& graph, const AttentionMatch& match, const NewValues& values,
               AttentionOptions& options) {
  Expr score = Expr::input(0);
  for (const auto& [step, previous] : match.steps) {
    if (adds_zeros(graph, *step, previous)) continue;
    std::vector<Expr> operands;
    for (const ValueId id : step->inputs) {
      if (id == previous) {
        operands.push_back(score);
      } else if (const auto number =
                     scalar_in(graph.values[id], graph.values[previous].type.rank())) {
        operands.emplace_back(*number);
      } else {
        options.score_inputs.push_back(values[id]);
        operands.push_back(Expr::input(static_cast<int>(options.score_inputs.size())));
      }
    }
    score = (*step->attrs.get<ProgramPtr>("program"))(operands);
  }
  options.score = make_program("score", static_cast<int>(options.score_inputs.size()) + 1, score);
}

}  // namespace

Graph fuse_attention(const Graph& graph) {
  const AttentionMatcher matcher(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const std::optional<AttentionMatch> match = matcher.ending_at(node);
    if (!match) return std::nullopt;
    AttentionOptions options{.zeroes_nan = match->zeroes_nan};
    Tensors operands;
    for (const ValueId id : match->first_matmul->inputs)
      operands.push_back(values[matcher.before_scale(id, options.scale)]);
    operands.push_back(values[node.inputs[1]]);
    for (Tensor& operand : operands) {
      if (!match->masked_shape) continue;
      Shape shape = *match->masked_shape;
      shape[shape.size() - 2] = operand.dim(-2);
      shape.back() = operand.dim(-1);
      operand = reshape(operand, shape);
    }
    add_steps(graph, *match, values, options);
    Tensor result = attention(operands[0], operands[1], operands[2], options);
    const Shape& shape = graph.values[node.outputs[0]].type.shape;
    return Tensors{result.shape() == shape ? result : reshape(result, shape)};
  });
}

}  // namespace upslope
