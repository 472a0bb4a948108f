#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// softmax(score(scale * queries x keys, ...)) x values. The attributes mirror AttentionOptions.
extern const Op kAttentionOp;

struct AttentionOptions {
  double scale = 1;  // of the queries
  // Computes each score from the dot product of a query and a key, and from the `score_inputs`,
  // such as masks.
  ProgramPtr score = identity_program();
  Tensors score_inputs;
  std::optional<Dim> causal_offset;  // query i sees the keys up to i plus this
  bool zeroes_nan = false;           // a query that sees no key gives zeros, not NaN
};

// Those of a node of kAttentionOp, without the score's inputs.
AttentionOptions attention_options(const Attrs& attrs);

// Queries are [..., L, d], keys [..., d, S] and values [..., S, e]. The batch axes broadcast.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options);

// The same for [batch, heads, ...], where each head of keys and values serves a run of the queries'
// heads. Nothing is repeated in memory.
Tensor grouped_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                         AttentionOptions options);

// Whether attention_gradients() serves an eager call of kAttentionOp. It does on the CPU, if the
// scores are only masked and no mask needs a gradient.
bool has_fused_gradient(TensorSpan inputs, const Attrs& attrs);
// Those of the queries, keys and values, each with all of the result's batch axes.
Tensors attention_gradients(Tensors inputs, const Attrs& attrs, const Tensor& gradient);

// The two steps of its body, for callers that need the whole matrix: the masked scores, and their
// softmax.
Tensor attention_scores(const Tensor& queries, const Tensor& keys, const AttentionOptions& options);
Tensor attention_weights(const Tensor& scores, const AttentionOptions& options);

// Extends the options' score by one step. `step` takes the score so far and `input`.
void add_score_step(AttentionOptions& options, const ProgramPtr& step, const Tensor& input);

}  // namespace upslope
