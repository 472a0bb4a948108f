// PyTorch's attention, on top of attention(): it adds masks, dropout and fully masked queries.
#include "ops/gemm/dot_product_attention.h"

#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/movement/movement.h"
#include "ops/random.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Which queries the mask leaves no key to see, as [..., queries or 1, 1].
Tensor fully_masked_rows(const Tensor& mask, const Tensor& queries, const Tensor& keys,
                         bool is_causal) {
  const Tensor hidden = mask.dtype() == DType::boolean ? Tensor(false) : Tensor(-kInfinity);
  Tensor rows = mask.detach();
  if (is_causal) {
    const Tensor is_past = le(arange(keys.dim(-2)), unsqueeze(arange(queries.dim(-2)), 1));
    rows = where(to_device(is_past, mask.device()), rows, hidden);
  }
  const DType compute = compute_type(floating_type(queries.dtype()));
  return le(
      reduce(Reduction::max, rows, reduction_axes("attention", {-1}, rows.rank()), true, compute),
      hidden);
}

Tensor masked_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const Tensor& mask, double dropout_p, AttentionOptions options) {
  if (mask.defined()) add_mask(options, mask);
  const Tensor transposed = transpose(keys, -2, -1);
  if (dropout_p == 0) return attention(queries, transposed, values, options);
  const Tensor weights = attention_weights(attention_scores(queries, transposed, options), options);
  return cast(matmul(dropout(weights, dropout_p), values), queries.dtype());
}

}  // namespace

void add_mask(AttentionOptions& options, const Tensor& mask) {
  static const auto keep_where = make_program<2>("mask", [](const Expr& score, const Expr& keeps) {
    return scalar::where(keeps, score, -kInfinity);
  });
  add_score_step(options, mask.dtype() == DType::boolean ? keep_where : program_of(ScalarOp::add),
                 mask);
}

Tensor repeat_heads(const Tensor& x, const Tensor& query) {
  if (x.rank() < 3 || query.rank() < 3 || x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0) {
    fail("attention: with enable_gqa, the heads of {} must divide those of the query {}", x.shape(),
         query.shape());
  }
  return repeat_each(x, -3, query.size(-3) / x.size(-3));
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const DotProductAttentionOptions& options) {
  const Tensor& mask = options.attn_mask;
  if (mask.defined() && is_integer(mask.dtype()))
    fail("attention: the mask is {}; give a bool one, or a floating one to add", mask.dtype());
  // An export cannot look at the mask, so there the kernel clears each row that comes out as NaN.
  AttentionOptions scoring{
      .scale = options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(query.size(-1))),
      .zeroes_nan = mask.defined() && tracer() != nullptr};
  if (options.is_causal) scoring.causal_offset = 0;
  const auto attend = [&](const Tensor& applied) {
    return masked_attention(query, key, value, applied, options.dropout_p, scoring);
  };
  if (!mask.defined() || scoring.zeroes_nan) return attend(mask);
  const Tensor sees_nothing = fully_masked_rows(mask, query, key, options.is_causal);
  if (is_at_hand(sees_nothing) && any(sees_nothing).item() == 0) return attend(mask);
  // The softmax of such a row would be NaN, and its gradient too. So the row is unmasked, and its
  // result is then replaced by zeros.
  return where(sees_nothing, 0, attend(where(sees_nothing, mask.dtype() == DType::boolean, mask)));
}

}  // namespace upslope
