#include "ops/gemm/kv_cache.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/decoder/cached_attention.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/dot_product_attention.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

void check_lengths(std::string_view op, const TensorType& lengths, Dim batch) {
  if (lengths.dtype != DType::int64 || !may_be_equal(lengths.shape, {batch}))
    fail("{}: needs a length for each of {} sequence(s), not {} {}", op, batch, lengths.dtype,
         lengths.shape);
}

// `shape` with another size along the positions.
Shape with_positions(Shape shape, Dim positions) {
  shape[2] = positions;
  return shape;
}

TensorTypes extension_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const TensorType& past = inputs[0];
  const TensorType& entries = inputs[1];
  const Dim capacity = product(attrs.get<Shape>("capacity"));
  if (past.rank() != 4 || entries.rank() != 4 || past.dtype != entries.dtype ||
      !may_be_equal(with_positions(past.shape, 0), with_positions(entries.shape, 0))) {
    fail("extend_cache: a past of {} {} cannot take the new entries {} {}", past.dtype, past.shape,
         entries.dtype, entries.shape);
  }
  if (surely_less(capacity, past.shape[2]) || surely_less(capacity, entries.shape[2])) {
    fail("extend_cache: a cache of {} positions cannot hold a past of {}, or {} new ones", capacity,
         past.shape[2], entries.shape[2]);
  }
  check_lengths("extend_cache", inputs[2], entries.shape[0]);
  return {{entries.dtype, with_positions(entries.shape, capacity)}};
}

Tensors extension_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& past = inputs[0];
  const Tensor& entries = inputs[1];
  const Dim capacity = product(attrs.get<Shape>("capacity"));
  const Tensor cache =
      capacity == past.dim(2)
          ? past
          : insert(repeated(0, with_positions(entries.shape(), capacity), past.dtype()), past,
                   Shape(4, 0), Shape(4, 1));
  const Tensor lengths = along_axis(inputs[2], 0, 3);
  const Tensor before = lengths - size_tensor(entries.dim(2));
  // A length that the kernel refuses gets a position that scatter refuses.
  const Tensor is_wrong = logical_or(lt(lengths, 1), gt(before, size_tensor(past.dim(2))));
  const Tensors places{
      positions_along(entries.dim(0), 0, 3), positions_along(entries.dim(1), 1, 3),
      where(is_wrong, size_tensor(capacity), maximum(before, 0)) + arange(entries.dim(2))};
  return {scatter_slices(cache, places, entries, Combine::replace)};
}

TensorTypes attention_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, queries] = inputs[kCachedQueries];
  const Shape& keys = inputs[kCachedKeys].shape;
  const Shape& values = inputs[kCachedValues].shape;
  const DType cache_type = inputs[kCachedKeys].dtype;
  const bool fits = is_floating(dtype) && (cache_type == dtype || cache_type == DType::float16) &&
                    inputs[kCachedValues].dtype == cache_type && queries.size() == 4 &&
                    keys.size() == 4 && values.size() == 4 && keys[1] != 0 &&
                    may_be_equal(keys, {queries[0], values[1], values[2], queries[3]}) &&
                    !surely_differ(values[0], queries[0]) &&
                    !surely_differ(floor_div(queries[1], keys[1]) * keys[1], queries[1]);
  if (!fits || attrs.integer("window") < 0)
    fail("cached_attention: the queries {} do not fit keys of {} and values of {}", queries, keys,
         values);
  check_lengths("cached_attention", inputs[kCachedLengths], queries[0]);
  const Shape scores{queries[0], queries[1], queries[2], keys[2]};
  TensorTypes scored{{dtype, scores}};
  scored.append(inputs.begin() + kCachedInputs, inputs.end());
  const Shape joint = program_shape(*attrs.get<ProgramPtr>("score"), scored, compute_type(dtype));
  if (!may_be_equal(joint, scores))
    fail("cached_attention: the masks are {}, larger than the scores, {}", joint, scores);
  return {{dtype, {queries[0], queries[1], queries[2], values[3]}}};
}

CachedAttentionProblem problem_of(const Attrs& attrs) {
  return {.scale = attrs.get<double>("scale"),
          .score = attrs.get<ProgramPtr>("score"),
          .is_causal = attrs.integer("causal") != 0,
          .window = attrs.integer("window"),
          .zeroes_nan = attrs.integer("zeroes_nan") != 0};
}

Tensors attention_body(TensorSpan inputs, const Attrs& attrs) {
  const CachedAttentionProblem problem = problem_of(attrs);
  AttentionOptions options{.scale = problem.scale,
                           .score = problem.score,
                           .score_inputs = {inputs.begin() + kCachedInputs, inputs.end()},
                           .zeroes_nan = problem.zeroes_nan};
  const Tensor& queries = inputs[kCachedQueries];
  const Tensor places = arange(inputs[kCachedKeys].dim(2));
  const Tensor is_filled = lt(places, along_axis(inputs[kCachedLengths], 0, 4));
  Tensor is_seen = is_filled;
  if (problem.is_causal) {
    const Tensor behind = reshape(positions_in_cache(inputs[kCachedLengths], queries.dim(2)),
                                  {queries.dim(0), 1, queries.dim(2), 1}) -
                          places;
    is_seen =
        problem.window > 0 ? logical_and(ge(behind, 0), lt(behind, problem.window)) : ge(behind, 0);
  }
  add_mask(options, is_seen);
  const Tensor values =
      where(transpose(is_filled, 2, 3), cast(inputs[kCachedValues], queries.dtype()), 0);
  return {grouped_attention(queries, transpose(cast(inputs[kCachedKeys], queries.dtype()), 2, 3),
                            values, options)};
}

}  // namespace

const Op kExtendCacheOp{
    .name = "extend_cache",
    .min_inputs = 3,
    .attributes = {"capacity"},
    .shape_rule = extension_rule,
    .body = extension_body,
    .kernel = [](const Operands& operands,
                 const Attrs&) { return cpu::prepare_cache_extension(operands); },
    .can_overwrite = [](const Attrs&, size_t input, size_t) { return input == 0; },
};

const Op kCachedAttentionOp{
    .name = "cached_attention",
    .min_inputs = kCachedInputs,
    .max_inputs = Program::kMaxInstructions,
    .attributes = {"scale", "score", "causal", "window", "zeroes_nan"},
    .shape_rule = attention_rule,
    .body = attention_body,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_cached_attention(problem_of(attrs), operands);
        },
    // So that the heads can be merged without a copy.
    .output_order = [](std::span<const Layout>, const Ints&,
                       const Attrs&) { return Ints{0, 2, 1, 3}; },
};
static const OpRegistration kRegistration{&kExtendCacheOp, &kCachedAttentionOp};

Tensor extend_cache(const Tensor& past, const Tensor& entries, const Tensor& lengths,
                    Dim capacity) {
  return call_one(kExtendCacheOp, {past, entries, lengths}, {{"capacity", Shape{capacity}}});
}

Tensor positions_in_cache(const Tensor& lengths, Dim count) {
  const Tensor ends = unsqueeze(lengths, 1);
  return minimum(maximum(ends - size_tensor(count), 0) + arange(count), ends - 1);
}

Tensor cached_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const Tensor& lengths, const CachedAttentionOptions& options) {
  const AttentionOptions& scoring = options.scoring;
  Tensors inputs{queries, keys, values, lengths};
  inputs.append(scoring.score_inputs.begin(), scoring.score_inputs.end());
  return call_one(kCachedAttentionOp, inputs,
                  {{"scale", scoring.scale},
                   {"score", scoring.score},
                   {"causal", int64_t{options.is_causal ? 1 : 0}},
                   {"window", options.window},
                   {"zeroes_nan", int64_t{scoring.zeroes_nan ? 1 : 0}}});
}

}  // namespace upslope
