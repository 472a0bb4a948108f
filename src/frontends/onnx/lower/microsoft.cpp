// The operators that ONNX Runtime's optimisers fuse, and the quantized forms of two of them.
#include <cmath>
#include <limits>

#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/quantization.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/creation.h"
#include "ops/gemm/attention.h"
#include "ops/gemm/rotary.h"
#include "ops/movement/movement.h"
#include "ops/reduce/normalization.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

void refuse_inputs_from(const Node& node, size_t first) {
  for (size_t index = first; index < node.input_count(); ++index) {
    if (node.has_input(index)) fail("input {} is not supported", index);
  }
}

// A mask is [batch] lengths, [2 * batch] ends and then starts, [batch, keys] or [batch, queries,
// keys].
Tensor seen_keys(const Tensor& mask, Dim batch, Dim keys) {
  if (mask.rank() == 2) return reshape(gt(mask, 0), {mask.dim(0), 1, 1, mask.dim(1)});
  if (mask.rank() == 3) return unsqueeze(gt(mask, 0), 1);
  if (mask.rank() != 1) fail("a mask of {} is not supported", mask.shape());
  const Tensor bounds =
      reshape(pad_axis(mask, 0, 0, max(2 * batch - mask.dim(0), 0)), {2, batch, 1, 1, 1});
  return logical_and(lt(arange(keys), select(bounds, 0, 0)),
                     ge(arange(keys), select(bounds, 0, 1)));
}

// A query sees the past, and the new keys up to its own place. In ONNX Runtime the last query sees
// every key, which matters only if there are more new keys than queries.
void make_causal(AttentionOptions& options, Dim queries, Dim keys, Dim past) {
  if (keys == past + queries || surely_less(keys, past + queries)) {
    options.causal_offset = past;
    return;
  }
  const Tensor rows = positions_along(queries, 0, 2);
  const Tensor sees =
      logical_or(le(arange(keys), rows + size_tensor(past)), eq(rows, size_tensor(queries - 1)));
  add_score_step(options, program_of(ScalarOp::add),
                 where(sees, 0.0, -std::numeric_limits<double>::infinity()));
}

// `heads` holds the queries, keys and values, split into heads. The first `past` keys and values
// come from earlier steps.
Tensor attend(const Node& node, const Tensors& heads, Dim past, const Tensor& mask,
              const Tensor& bias) {
  const Tensor& queries = heads[0];
  const Dim keys = heads[1].dim(2);
  const double scale = node.real("scale", 0);
  AttentionOptions options{.scale = scale != 0 ? scale : 1 / std::sqrt(queries.size(3))};
  const double filter = node.real("mask_filter_value", -10000);
  if (mask.defined()) {
    add_score_step(options, program_of(ScalarOp::add),
                   where(seen_keys(mask, queries.dim(0), keys), 0.0, filter));
  }
  if (bias.defined()) add_score_step(options, program_of(ScalarOp::add), bias);
  if (node.flag("unidirectional")) make_causal(options, queries.dim(2), keys, past);
  return merge_heads(attention(queries, transpose(heads[1], 2, 3), heads[2], options));
}

// `projected` has the queries, the keys and the values side by side.
Outputs attend_to_self(const Node& node, const Tensor& projected, const Tensor& mask,
                       const Tensor& cache, const Tensor& bias) {
  node.ignore({"rotary_embedding_dim"});
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer"))
    fail("do_rotary and past_present_share_buffer are not supported");
  const Shape widths = node.has("qkv_hidden_sizes") ? to_shape(node.integers("qkv_hidden_sizes"))
                                                    : Shape(3, floor_div(projected.dim(-1), 3));
  if (widths.size() != 3) fail("qkv_hidden_sizes must have 3 entries");
  Tensors heads;
  for (const Tensor& part : split(projected, widths, -1))
    heads.push_back(split_heads(part, node.integer("num_heads")));
  for (int64_t i = 1; i < 3 && cache.defined(); ++i)
    heads[i] = cat({select(cache, 0, i - 1), heads[i]}, 2);
  const Dim past = heads[1].dim(2) - heads[0].dim(2);
  Outputs outputs{{attend(node, heads, past, mask, bias)}};
  if (node.has_output(1)) outputs.push_back({stack({heads[1], heads[2]})});
  return outputs;
}

Outputs lower_microsoft_attention(const Node& node) {
  refuse_inputs_from(node, 6);
  return attend_to_self(node, plus_input(matmul(node.input(0), node.input(1)), node, 2),
                        node.optional_input(3), node.optional_input(4), node.optional_input(5));
}

Outputs lower_quantized_attention(const Node& node) {
  const Tensor products = quantized_matmul({node.input(0), node.input(3), node.optional_input(6)},
                                           {node.input(1), node.input(4), node.optional_input(7)});
  return attend_to_self(node, cast(products + node.input(2), node.input(2).dtype()),
                        node.optional_input(5), node.optional_input(8), {});
}

Outputs lower_multi_head_attention(const Node& node) {
  refuse_inputs_from(node, 8);
  const int64_t count = node.integer("num_heads");
  Tensors parts{node.input(0), node.optional_input(1), node.optional_input(2)};
  // The three, or the last two, may be packed as [batch, length, heads, 3 or 2, width].
  if (const size_t first = node.has_input(1) ? 1 : 0; !node.has_input(2)) {
    for (size_t i = first; i < 3; ++i)
      parts[i] = flatten(select(node.input(first), 3, static_cast<int64_t>(i - first)), 2);
  }
  Tensors heads;
  Dim biased = 0;
  for (size_t i = 0; i < 3; ++i) {
    Tensor part = parts[i];
    if (part.rank() == 3) {
      const Dim width = part.dim(2);
      if (node.has_input(3)) part = part + narrow(node.input(3), 0, biased, width);
      biased = biased + width;
      part = split_heads(part, count);
    }
    heads.push_back(i > 0 && node.has_input(5 + i) ? cat({node.input(5 + i), part}, 2) : part);
  }
  const Dim past = node.has_input(6) ? node.input(6).dim(2) : 0;
  return {{attend(node, heads, past, node.optional_input(4), node.optional_input(5))},
          {heads[1]},
          {heads[2]}};
}

Outputs lower_skip_norm(const Node& node, bool is_simplified) {
  const Tensor total = plus_input(node.input(0), node, is_simplified ? 3 : 4) + node.input(1);
  const Ints last{total.rank() - 1};
  const double epsilon = node.real("epsilon", 1e-12F);
  const auto [mean, scale] = normalizing_moments(total, last, epsilon);
  if (is_simplified && (node.has_output(1) || node.has_output(2)))
    fail("outputs 1 and 2 are not supported");
  const Tensor result =
      is_simplified ? rms_norm_over(total, last, node.input(2), epsilon, total.dtype())
                    : layer_norm_over(total, last, node.input(2), node.optional_input(3), epsilon);
  return {{result}, {mean}, {scale}, {total}};
}

// Inputs 2 to 6 are three tables, a scale and a bias. If they are quantized, their own scales start
// at input 8 and their zero points at 13. Only the rows that are picked are dequantized.
Outputs lower_embed_norm(const Node& node, bool is_quantized) {
  node.ignore({"mask_index_type"});
  const auto weights = [&](size_t index, const Tensor& rows = {}) {
    Tensor x = rows.defined() ? index_select(node.input(index), 0, rows) : node.input(index);
    if (!is_quantized) return x;
    return dequantized({x, node.scalar_input(index + 6), node.scalar_input(index + 11)});
  };
  const Tensor tokens = node.input(0);
  const Tensor positions =
      !is_quantized && node.has_input(8) ? node.input(8) : arange(tokens.dim(1));
  Tensor total = weights(2, tokens) + weights(3, positions);
  if (node.has_input(1)) total = total + weights(4, node.input(1));
  const Tensor lengths = node.has_input(7) ? sum(eq(node.input(7), 1), {1})
                                           : repeated(0, {tokens.dim(0)}, DType::int32);
  return {{layer_norm_over(total, {total.rank() - 1}, weights(5), weights(6),
                           node.real("epsilon", 1e-12F))},
          {cast(lengths, DType::int32)},
          {total}};
}

// The positions are [batch, length], or just the first of a run.
Tensor lower_microsoft_rotary(const Node& node) {
  if (node.flag("is_packed_batching") || node.real("scale", 1) != 1)
    fail("is_packed_batching and scale are not supported");
  const Tensor given = node.input(0);
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const Dim pairs = stated > 0 ? stated / 2 : node.input(2).dim(-1);
  const int64_t heads = node.integer("num_heads", 0);
  const Tensor x = given.rank() == 3
                       ? split_heads(given, heads > 0 ? heads : floor_div(given.dim(2), 2 * pairs))
                       : given;
  Tensor positions = node.input(1);
  if (positions.rank() < 2) positions = unsqueeze(node.scalar_input(1) + arange(x.dim(2)), 0);
  const auto table = [&](size_t index) { return narrow(node.input(index), -1, 0, pairs); };
  const Tensor rotated =
      rotary_embedding(x, table(2), table(3), positions, node.flag("interleaved"));
  return given.rank() == 3 ? merge_heads(rotated) : rotated;
}

// The fourth input is added before the activation.
Tensor lower_fused_conv(const Node& node) {
  Tensor y = plus_input(lower_conv(node), node, 3);
  const std::string name = node.text("activation", "");
  const std::vector<float> parameters =
      node.has("activation_params") ? node.reals("activation_params") : std::vector<float>();
  size_t taken = 0;
  const auto next = [&](const char* parameter, double) -> double {
    if (taken == parameters.size()) fail("activation_params lacks {}'s {}", name, parameter);
    return parameters[taken++];
  };
  if (name.empty()) return y;
  if (name != "Clip") return activate(name, y, next);
  const double low = next("min", 0);
  return clamp(y, low, next("max", 0));
}

Tensor lower_fused_gemm(const Node& node) {
  return activate(node.text("activation", ""), lower_gemm(node),
                  [&](const std::string& parameter, double fallback) {
                    return node.real("activation_" + parameter, fallback);
                  });
}

Tensor lower_fused_matmul(const Node& node) {
  const auto operand = [&](size_t index, const std::string& letter) {
    Tensor x = node.input(index);
    if (node.flag("transBatch" + letter)) x = movedim(x, 0, -2);
    return node.flag("trans" + letter) && x.rank() > 1 ? transpose(x, -2, -1) : x;
  };
  const Tensor result = matmul(operand(0, "A"), operand(1, "B"));
  return node.real("alpha", 1) == 1 ? result : result * node.real("alpha");
}

}  // namespace

void add_microsoft_lowerings(Lowerings& table) {
  const auto add = [&](const std::string& name, Lowering lowering) {
    table["com.microsoft." + name] = std::move(lowering);
  };
  add("Attention", lower_microsoft_attention);
  add("BiasGelu", one_output([](const Node& node) { return gelu(node.input(0) + node.input(1)); }));
  add("EmbedLayerNormalization", [](const Node& node) { return lower_embed_norm(node, false); });
  add("FastGelu",
      one_output([](const Node& node) { return gelu(plus_input(node.input(0), node, 1), true); }));
  add("FusedConv", one_output(lower_fused_conv));
  add("FusedGemm", one_output(lower_fused_gemm));
  add("FusedMatMul", one_output(lower_fused_matmul));
  add("Gelu", one_output([](const Node& node) { return gelu(node.input(0)); }));
  add("GroupQueryAttention", lower_group_query_attention);
  add("MultiHeadAttention", lower_multi_head_attention);
  add("QAttention", lower_quantized_attention);
  add("QEmbedLayerNormalization", [](const Node& node) { return lower_embed_norm(node, true); });
  add("QuickGelu", one_output([](const Node& node) {
        const double alpha = node.real("alpha", 1.702F);
        const Tensor x = node.input(0);
        return alpha == 1 ? silu(x) : x * sigmoid(x * alpha);
      }));
  add("RotaryEmbedding", one_output(lower_microsoft_rotary));
  add("SkipLayerNormalization", [](const Node& node) { return lower_skip_norm(node, false); });
  add("SkipSimplifiedLayerNormalization",
      [](const Node& node) { return lower_skip_norm(node, true); });
  add("TransposeMatMul", one_output(lower_fused_matmul));  // FusedMatMul's former name
}

}  // namespace upslope::onnx
