// Attention as one composite. Its body computes the whole matrix of scores; its kernels work
// through that a few queries at a time, and so does the CPU's kernel for its gradient.
#include "ops/gemm/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/gemm/attention.h"
#include "kernels/gpu/kernels.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/movement/movement.h"
#include "ops/reduce/softmax.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Queries, keys and values. The further inputs of the score program follow them.
constexpr size_t kOwnInputs = 3;

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  TensorTypes scored = kMatmulOp.shape_rule(inputs.first(2), {});
  scored.append(inputs.begin() + kOwnInputs, inputs.end());
  const DType dtype = inputs[0].dtype;
  const Shape scores = program_shape(*attrs.get<ProgramPtr>("score"), scored, compute_type(dtype));
  return kMatmulOp.shape_rule(TensorTypes{{dtype, scores}, inputs[2]}, {});
}

Tensors body(TensorSpan inputs, const Attrs& attrs) {
  AttentionOptions options = attention_options(attrs);
  options.score_inputs = {inputs.begin() + kOwnInputs, inputs.end()};
  const Tensor weights =
      attention_weights(attention_scores(inputs[0], inputs[1], options), options);
  return {cast(matmul(weights, inputs[2]), inputs[0].dtype())};
}

AttentionProblem problem_of(const Attrs& attrs) {
  const AttentionOptions options = attention_options(attrs);
  AttentionProblem problem{
      .scale = options.scale, .score = options.score, .zeroes_nan = options.zeroes_nan};
  if (options.causal_offset) problem.causal_offset = options.causal_offset->number();
  return problem;
}

// The output is laid out as the queries are. Heads that are views of one projection can then be
// merged again without a copy.
Ints follow_queries(std::span<const Layout> inputs, const Ints& sizes, const Attrs&) {
  Ints order = axis_order(inputs[0]);
  const int64_t rank = std::ssize(sizes);
  return std::ssize(order) == rank && order.back() == rank - 1 ? order : axis_range(0, rank);
}

int64_t multiply_adds(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const int64_t width = output.sizes.back();
  const Dim scores =
      Dim(output.count() / std::max<int64_t>(width, 1)) * operands.inputs[1].sizes.back();
  return (scores * (operands.inputs[0].sizes.back() + width)).number();
}

// Queries are independent, and each needs all of the keys and values.
std::optional<SlicedCall> slice_rule(std::span<const TensorType> inputs, const Attrs& attrs,
                                     const Shape& output, const AxisSlice& slice) {
  const Shape& queries = inputs[0].shape;
  if (slice.axis != std::ssize(output) - 2 || queries[queries.size() - 2] != output[slice.axis])
    return std::nullopt;
  SlicedCall call{.attrs = attrs, .whole_inputs = {1, 2}};
  if (const std::optional<Dim> offset = attention_options(attrs).causal_offset)
    call.attrs.set("causal_offset", Shape{*offset + slice.start});
  return call;
}

// Whether the program only adds masks to the score, or replaces it by minus infinity. Its
// derivative is then 1 wherever the softmax is not 0.
bool only_masks(const Program& score) {
  const std::vector<Instruction>& steps = score.instructions();
  const auto is_mask = [&](size_t i) {
    return steps[i].op == ScalarOp::input && steps[i].operands[0] > 0;
  };
  const auto is_hidden = [&](size_t i) {
    return steps[i].op == ScalarOp::constant && steps[i].constant == -INFINITY;
  };
  const Instruction* step = &steps.back();
  while (step->op != ScalarOp::input) {
    const auto [a, b, c] = step->operands;
    const bool adds = step->op == ScalarOp::add && is_mask(b);
    if (!adds && !(step->op == ScalarOp::where && is_mask(a) && is_hidden(c))) return false;
    step = &steps[adds ? a : b];
  }
  return step->operands[0] == 0;
}

TensorTypes gradient_rule(std::span<const TensorType> inputs, const Attrs&) {
  const auto batch_of = [&](Dim rows, Dim columns) {
    Shape shape = inputs.back().shape;
    *(shape.end() - 2) = rows;
    shape.back() = columns;
    return TensorType{compute_type(inputs[0].dtype), shape};
  };
  const Shape& queries = inputs[0].shape;
  const Dim keys = inputs[1].shape.back();
  return {batch_of(*(queries.end() - 2), queries.back()), batch_of(keys, queries.back()),
          batch_of(keys, inputs[2].shape.back())};
}

Tensors gradient_body(TensorSpan inputs, const Attrs& attrs) {
  AttentionOptions options = attention_options(attrs);
  options.score_inputs = {inputs.begin() + kOwnInputs, inputs.end() - 1};
  const auto transposed = [](const Tensor& x) { return transpose(x, -2, -1); };
  const Tensor weights =
      attention_weights(attention_scores(inputs[0], inputs[1], options), options);
  const Tensor of_result = cast(inputs.back(), weights.dtype());
  const Tensor of_weights = matmul(of_result, transposed(inputs[2]));
  const Tensor of_products =
      weights * (of_weights - sum(weights * of_weights, {-1}, true)) * options.scale;
  return {matmul(of_products, transposed(inputs[1])), matmul(transposed(of_products), inputs[0]),
          matmul(transposed(weights), of_result)};
}

// The inputs are attention's, and then the gradient of its result. No file holds it.
const Op kAttentionGradientOp{
    .name = "attention_backward",
    .min_inputs = kOwnInputs + 1,
    .max_inputs = Program::kMaxInstructions + 1,
    .shape_rule = gradient_rule,
    .body = gradient_body,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_attention_gradient(problem_of(attrs), operands);
        },
    .output_order = follow_queries,
};

}  // namespace

const Op kAttentionOp{
    .name = "attention",
    .min_inputs = kOwnInputs,
    .max_inputs = Program::kMaxInstructions,
    .attributes = {"scale", "score", "zeroes_nan", "causal_offset"},
    .shape_rule = shape_rule,
    .body = body,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return operands.gpu != nullptr ? gpu::prepare_attention(problem_of(attrs), operands)
                                         : cpu::prepare_attention(problem_of(attrs), operands);
        },
    .output_order = follow_queries,
    .multiply_adds = multiply_adds,
    .has_gpu_kernel = true,
    .slice_rule = slice_rule,
};
static const OpRegistration kRegistration{&kAttentionOp};

AttentionOptions attention_options(const Attrs& attrs) {
  AttentionOptions options{.scale = attrs.get<double>("scale"),
                           .score = attrs.get<ProgramPtr>("score"),
                           .zeroes_nan = attrs.integer("zeroes_nan") != 0};
  if (attrs.has("causal_offset"))
    options.causal_offset = product(attrs.get<Shape>("causal_offset"));
  return options;
}

bool has_fused_gradient(TensorSpan inputs, const Attrs& attrs) {
  const TensorSpan own = inputs.first(kOwnInputs);
  const TensorSpan masks = inputs.subspan(kOwnInputs);
  const AttentionOptions options = attention_options(attrs);
  const auto is_matrix = [&](const Tensor& x) {
    return x.rank() >= 2 && !is_empty(x) && x.dtype() == own[0].dtype();
  };
  const auto keeps_shape = [&](const Tensor& mask) {
    const auto fits = [&](int64_t axis, const Tensor& x) {
      return mask.rank() < -axis || mask.dim(axis) == 1 || x.dim(axis) != 1;
    };
    return fits(-1, own[1]) && fits(-2, own[0]);
  };
  return find_gpu(inputs) == nullptr && !options.zeroes_nan && !is_recorded(masks) &&
         only_masks(*options.score) && std::ranges::all_of(own, is_matrix) &&
         std::ranges::all_of(masks, keeps_shape);
}

Tensors attention_gradients(Tensors inputs, const Attrs& attrs, const Tensor& gradient) {
  inputs.push_back(gradient);
  Tensors gradients = call(kAttentionGradientOp, inputs, attrs);
  gradients[1] = transpose(gradients[1], -2, -1);
  return gradients;
}

Tensor attention_scores(const Tensor& queries, const Tensor& keys,
                        const AttentionOptions& options) {
  const DType compute = compute_type(queries.dtype());
  const Tensor converted = cast(queries, compute);
  Tensors inputs{matmul(options.scale == 1 ? converted : converted * options.scale, keys)};
  inputs.append(options.score_inputs.begin(), options.score_inputs.end());
  Tensor scores = options.score->is_identity()
                      ? inputs[0]
                      : elementwise(options.score, inputs, compute, compute);
  if (!options.causal_offset) return scores;
  const Tensor last_seen =
      positions_along(scores.dim(-2), 0, 2) + size_tensor(*options.causal_offset);
  return where(le(arange(scores.dim(-1)), last_seen), scores,
               -std::numeric_limits<double>::infinity());
}

Tensor attention_weights(const Tensor& scores, const AttentionOptions& options) {
  // Softmax's gradient takes a further pass over all the scores to be accurate in a row where one
  // weight is nearly 1. Almost every batch has such a row, so `quick_gradient` skips that pass.
  Tensor weights =
      is_recorded({&scores, 1})
          ? call_one(kSoftmaxOp, {scores},
                     {{"axes", Shape{scores.rank() - 1}}, {"quick_gradient", int64_t{1}}})
          : softmax(scores, -1);
  return options.zeroes_nan ? where(isnan(weights), 0, weights) : weights;
}

void add_score_step(AttentionOptions& options, const ProgramPtr& step, const Tensor& input) {
  const int count = options.score->input_count();
  const Expr operands[] = {(*options.score)(input_exprs(count)), Expr::input(count)};
  options.score = make_program("score", count + 1, (*step)(operands));
  options.score_inputs.push_back(input);
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  Tensors inputs{queries, keys, values};
  inputs.append(options.score_inputs.begin(), options.score_inputs.end());
  Attrs attrs{{"scale", options.scale},
              {"score", options.score},
              {"zeroes_nan", int64_t{options.zeroes_nan ? 1 : 0}}};
  if (options.causal_offset) attrs.set("causal_offset", Shape{*options.causal_offset});
  return call_one(kAttentionOp, inputs, attrs);
}

// The heads that share keys get an axis of their own, along which the keys and values broadcast.
Tensor grouped_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                         AttentionOptions options) {
  const Dim groups = keys.dim(1);
  if (groups == queries.dim(1)) return attention(queries, keys, values, options);
  const auto by_group = [&](const Tensor& x) {
    if (x.rank() < 3) return x;
    if (x.dim(-3) == 1) return unsqueeze(x, -3);
    Shape shape = x.shape();
    *(shape.end() - 3) = queries.dim(1);
    return split_axis(expand(x, shape), x.rank() - 3, {groups, floor_div(queries.dim(1), groups)});
  };
  for (Tensor& mask : options.score_inputs) mask = by_group(mask);
  return flatten(attention(by_group(queries), unsqueeze(keys, 2), unsqueeze(values, 2), options), 1,
                 2);
}

}  // namespace upslope
