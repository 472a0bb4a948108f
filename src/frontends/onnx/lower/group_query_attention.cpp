// ONNX Runtime's GroupQueryAttention, as a cache that can grow in place (ops/gemm/kv_cache.h).
#include <cmath>

#include "frontends/onnx/lower/shared.h"
#include "ops/creation.h"
#include "ops/gemm/kv_cache.h"
#include "ops/gemm/rotary.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "ops/reduce/normalization.h"

namespace upslope::onnx {
namespace {

// The positions of its inputs.
namespace gqa {
enum Input : uint8_t {
  kPastKeys = 3,
  kPastValues,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kHeadSinks,
  kQueryNorm = 14,
  kKeyNorm,
  kQueryLengths,
};
}  // namespace gqa

void refuse_other_forms(const Node& node) {
  node.ignore({"kv_cache_bit_width"});  // only a quantized cache has one
  if (node.text("k_quant_type", "NONE") != "NONE" || node.text("v_quant_type", "NONE") != "NONE")
    fail("a quantized cache is not supported; export the model with a float one");
  // It lets ONNX Runtime drop positions from a buffer that is full. Here such a buffer is an error.
  node.ignore({"sliding_window_cache"});
  if (node.integer("smooth_softmax", 0) == 1 || node.has_input(gqa::kHeadSinks))
    fail("smooth_softmax and head_sink are not supported");
  if (node.flag("qk_output") || node.has_input(gqa::kQueryLengths))
    fail("qk_output and query_seqlens are not supported");
  if (node.has_input(gqa::kPastKeys) != node.has_input(gqa::kPastValues))
    fail("past_key and past_value must be given together");
}

// The queries, the keys and the values, split into heads.
Tensors heads_of(const Node& node) {
  const int64_t heads = node.integer("num_heads");
  const int64_t shared = node.integer("kv_num_heads");
  if (heads <= 0 || shared <= 0 || heads % shared != 0)
    fail("num_heads, {}, must be a positive multiple of kv_num_heads, {}", heads, shared);
  if (node.has_input(1)) {
    return {split_heads(node.input(0), heads), split_heads(node.input(1), shared),
            split_heads(node.input(2), shared)};
  }
  const auto parts =
      split(split_heads(node.input(0), heads + 2 * shared), {heads, shared, shared}, 1);
  return {parts.begin(), parts.end()};
}

// As in ONNX Runtime, a first prompt counts on from the first of the given positions.
Tensor rotary_positions(const Node& node, const Tensor& lengths, Dim count, Dim total) {
  if (!node.has_input(gqa::kPositions)) return positions_in_cache(lengths, count);
  const Tensor given = node.input(gqa::kPositions);
  return where(eq(size_tensor(count), size_tensor(total)),
               select(flatten(given), 0, 0) + arange(count), given);
}

}  // namespace

Outputs lower_group_query_attention(const Node& node) {
  refuse_other_forms(node);
  Tensors heads = heads_of(node);
  const Dim count = heads[0].dim(2);
  const Dim total = node.count_input(gqa::kTotalLength);
  const Tensor lengths = cast(flatten(node.input(gqa::kLastPositions)), DType::int64) + 1;
  heads[1] = require_size(heads[1], 2, count);
  heads[2] = require_size(heads[2], 2, count);

  const bool is_interleaved = node.flag("rotary_interleaved");
  for (const size_t i : {0, 1}) {
    const double epsilon = node.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon",
                                     node.real("qk_norm_epsilon", 1e-6F));
    if (node.has_input(gqa::kQueryNorm + i))
      heads[i] =
          rms_norm_over(heads[i], {3}, node.input(gqa::kQueryNorm + i), epsilon, heads[i].dtype());
    if (!node.flag("do_rotary")) continue;
    heads[i] = rotary_embedding(heads[i], node.input(gqa::kCosines), node.input(gqa::kSines),
                                rotary_positions(node, lengths, count, total), is_interleaved);
  }

  // A past that is longer than the sequences is a buffer with room to spare.
  const auto cache_of = [&](size_t past_input, const Tensor& entries) {
    const Tensor past =
        node.has_input(past_input) ? node.input(past_input) : narrow(entries, 2, 0, 0);
    if (past.rank() != 4) fail("the past {} must have 4 axes", past.shape());
    return extend_cache(past, entries, lengths, max(past.dim(2), total));
  };
  const Tensor keys = cache_of(gqa::kPastKeys, heads[1]);
  const Tensor values = cache_of(gqa::kPastValues, heads[2]);

  const double scale = node.real("scale", 0);
  const int64_t window = node.integer("local_window_size", -1);
  CachedAttentionOptions options{
      .scoring = {.scale = scale != 0 ? scale : 1 / std::sqrt(heads[0].size(3)),
                  .score = softcap_program(node.real("softcap", 0))},
      .is_causal = node.flag("causal", true),
      .window = std::max<int64_t>(window, 0)};
  if (window == 0 || (window > 0 && !options.is_causal))
    fail("local_window_size is {}, but must be -1, or positive in causal attention", window);
  if (node.has_input(gqa::kBias)) {
    const Tensor bias = require_size(node.input(gqa::kBias), 3, total);
    add_score_step(options.scoring, program_of(ScalarOp::add),
                   pad_axis(bias, 3, 0, keys.dim(2) - total));
  }
  return {
      {merge_heads(cached_attention(heads[0], keys, values, lengths, options))}, {keys}, {values}};
}

}  // namespace upslope::onnx
