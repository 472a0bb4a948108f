#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

extern const Op kAttentionOp;

struct AttentionOptions {
  double scale = 1;  // of the queries
  // Makes each score from its product and the `score_inputs`, such as masks.
  ProgramPtr score = identity_program();
  Tensors score_inputs;
  std::optional<Dim> causal_offset;  // query i sees the keys up to i plus this
  bool zeroes_nan = false;           // a query that sees no key gives zeros, not NaN
};

// Queries are [..., L, d], keys [..., d, S] and values [..., S, e]. The batch axes broadcast.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options);

// The steps on the way, for those who need the whole matrix.
Tensor attention_scores(const Tensor& queries, const Tensor& keys, const AttentionOptions& options);
Tensor attention_weights(const Tensor& scores, const AttentionOptions& options);

// Extends the options' score by one step. `step` takes the score so far and `input`.
void add_score_step(AttentionOptions& options, const ProgramPtr& step, const Tensor& input);

}  // namespace upslope
