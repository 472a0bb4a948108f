#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "graph/control_flow.h"
#include "ops/creation.h"
#include "ops/gemm/dot_product_attention.h"
#include "ops/gemm/rotary.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// `past` keys come before the first query's own.
void add_masks(const Node& node, AttentionOptions& options, Dim queries, Dim keys, Dim past) {
  if (node.has_input(3)) {
    const Tensor mask = node.input(3);
    const bool is_bool = mask.dtype() == DType::boolean;
    const Tensor whole = pad_axis(mask, -1, 0, keys - mask.dim(-1), is_bool ? 0.0 : kHidden);
    add_mask(options, whole);
  }
  Tensor offset = size_tensor(past);
  if (node.has_input(6)) {
    const Tensor lengths = along_axis(node.input(6), 0, 4);
    add_mask(options, lt(arange(keys), lengths));
    offset = lengths - size_tensor(queries);
  }
  const Tensor ahead = arange(keys) - positions_along(queries, 0, 2) - offset;
  if (node.flag("is_causal") && node.has_input(6)) add_mask(options, le(ahead, 0));
  if (node.flag("is_causal") && !node.has_input(6)) options.causal_offset = past;
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0)
    add_mask(options, ge(ahead, -left));
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0)
    add_mask(options, le(ahead, right));
}

Outputs lower_attention(const Node& node) {
  node.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});  // it is float32 at least
  const bool is_merged = node.input(0).rank() == 3;
  const auto heads = [&](size_t index, const char* count) {
    return is_merged ? split_heads(node.input(index), node.integer(count)) : node.input(index);
  };
  const Tensor queries = heads(0, "q_num_heads");
  Tensor keys = heads(1, "kv_num_heads");
  Tensor values = heads(2, "kv_num_heads");
  if (queries.rank() != 4) fail("the queries {} must have 3 or 4 axes", queries.shape());
  const Dim past = node.has_input(4) ? node.input(4).dim(2) : 0;
  if (node.has_input(4)) {
    keys = cat({node.input(4), keys}, 2);
    values = cat({node.input(5), values}, 2);
  }
  AttentionOptions options{
      .scale = node.has("scale") ? node.real("scale") : 1 / std::sqrt(queries.size(3)),
      .zeroes_nan = true};
  const AttentionOptions plain = options;
  options.score = softcap_program(node.real("softcap", 0));
  const AttentionOptions capped = options;
  add_masks(node, options, queries.dim(2), keys.dim(2), past);

  const Dim sharing = floor_div(queries.dim(1), keys.dim(1));
  const Tensor columns = transpose(repeat_each(keys, 1, sharing), 2, 3);
  const Tensor result =
      grouped_attention(queries, transpose(keys, 2, 3), cast(values, queries.dtype()), options);
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  const Tensor scores = attention_scores(queries, columns,
                                         stage == 0   ? plain
                                         : stage == 1 ? capped
                                                      : options);
  return {{is_merged ? merge_heads(result) : result},
          {keys},
          {values},
          {cast(stage == 3 ? attention_weights(scores, options) : scores, queries.dtype())}};
}

Tensor lower_rotary_embedding(const Node& node) {
  node.ignore({"num_heads"});
  const Tensor given = node.input(0);
  const Tensor x = given.rank() == 3 ? split_heads(given, node.integer("num_heads")) : given;
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const Dim width = stated > 0 ? stated : x.dim(3);
  if (width.is_number() && width.number() % 2 != 0) fail("the width {} is odd", width);
  // Without positions, the tables have a row for each token.
  const auto table = [&](size_t index) {
    return narrow(flatten(node.input(index), 0, -2), 1, 0, floor_div(width, 2));
  };
  Shape tokens = node.input(1).shape();
  if (tokens.size() != (node.has_input(3) ? 2 : 3)) fail("the table {} has the wrong rank", tokens);
  tokens.pop_back();
  const Tensor positions =
      node.has_input(3) ? node.input(3) : reshape(arange(product(tokens)), tokens);
  const Tensor rotated =
      rotary_embedding(x, table(1), table(2), positions, node.flag("interleaved"));
  return given.rank() == 3 ? merge_heads(rotated) : rotated;
}

// The state is a matrix for each head, which each token decays and writes to.
Outputs lower_linear_attention(const Node& node) {
  node.ignore({"chunk_size"});
  const std::string rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const int64_t key_heads = node.integer("kv_num_heads");
  const int64_t heads = std::max(node.integer("v_num_heads", 0), key_heads);
  const auto by_time = [&](size_t index, Dim count) {
    return movedim(split_heads(cast(node.input(index), DType::float32), count), 2, 0);
  };
  const Dim sharing = floor_div(heads, key_heads);
  const Tensor queries =
      split_axis(repeat_each(by_time(0, node.integer("q_num_heads")), 2, sharing), 2, {heads, -1});
  const Tensor keys = repeat_each(by_time(1, key_heads), 2, sharing);
  const Tensor values = by_time(2, heads);
  const Tensor decays = rule.starts_with("gated") ? exp(by_time(4, heads)) : Tensor();
  const Tensor rates = rule.ends_with("delta") ? by_time(5, node.input(5).dim(2)) : Tensor();
  const Shape shape{keys.dim(1), heads, keys.dim(3), values.dim(3)};
  const Tensor start =
      node.has_input(3) ? reshape(node.input(3), shape) : repeated(0, shape, node.input(0).dtype());

  const auto step = [&](const Tensor& time, const LoopState& before) {
    const auto row = [&](const Tensor& sequence) {
      return unsqueeze(index_select(sequence, 0, time), 2);
    };
    Tensor state =
        decays.defined() ? before.carried[0] * transpose(row(decays), 2, 3) : before.carried[0];
    const Tensor update =
        rates.defined() ? row(rates) * (row(values) - matmul(row(keys), state)) : row(values);
    state = reshape(state + transpose(row(keys), 2, 3) * update, shape);
    LoopState after{true, {state}, {matmul(index_select(queries, 0, time), state)}};
    if (node.has_output(2)) after.stacked.push_back(cast(state, start.dtype()));
    return after;
  };
  const LoopState end = trace_counted_loop(keys.dim(0), {cast(start, DType::float32)}, step);
  const double stated = node.real("scale", 0);
  const Tensor output = flatten(transpose(end.stacked[0], 0, 1), 2) *
                        (stated != 0 ? stated : 1 / std::sqrt(keys.size(3)));
  return {{cast(output, node.input(0).dtype())},
          {cast(end.carried[0], start.dtype())},
          {transpose(end.stacked.back(), 0, 1)}};
}

}  // namespace

ProgramPtr softcap_program(double cap) {
  if (!(cap > 0)) return identity_program();
  return make_program<1>("softcap",
                         [cap](const Expr& score) { return scalar::tanh(score / cap) * cap; });
}

Tensor split_heads(const Tensor& x, Dim heads) {
  if (x.rank() != 3) fail("expected [batch, length, width], not {}", x.shape());
  return transpose(split_axis(x, 2, {heads, -1}), 1, 2);
}

Tensor merge_heads(const Tensor& x) { return flatten(transpose(x, 1, 2), 2); }

void add_attention_lowerings(Lowerings& table) {
  table["Attention"] = lower_attention;
  table["LinearAttention"] = lower_linear_attention;
  table["RotaryEmbedding"] = one_output(lower_rotary_embedding);
}

}  // namespace upslope::onnx
