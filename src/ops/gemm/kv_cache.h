// A decoder's key-value cache. It has a capacity, and how much of it each sequence fills is data,
// so one plan serves every token.
//
// A cache is [batch, heads, capacity, width], and `lengths` is [batch], of int64. A length counts
// the new tokens too, which so start at max(length - their count, 0). A shorter sequence than the
// new tokens is a prompt that is padded on the right.
#pragma once

#include "ops/gemm/attention.h"

namespace upslope {

// Inputs: the past, the new entries, the lengths. Attribute: capacity.
extern const Op kExtendCacheOp;
// Inputs: those of CachedInput (kernels/problems.h), and then the score program's.
extern const Op kCachedAttentionOp;

// The past, padded with zeros to `capacity`, and with the entries written at each sequence's start.
// If that is the past's own capacity, it can run in place.
Tensor extend_cache(const Tensor& past, const Tensor& entries, const Tensor& lengths, Dim capacity);

// The position of each of `count` new tokens, as [batch, count]. Padding has the last token's.
Tensor positions_in_cache(const Tensor& lengths, Dim count);

struct CachedAttentionOptions {
  AttentionOptions
      scoring;  // with no causal offset; masks broadcast to [batch, heads, L, capacity]
  bool is_causal = false;
  int64_t window = 0;  // if not 0, a causal query sees only this many keys, its own among them
};

// Queries are [batch, heads, L, width]. Each head of the cache serves a run of their heads. What
// the cache holds past a sequence's length has no effect, even if it is NaN. The cache has the
// queries' type, or is float16.
Tensor cached_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const Tensor& lengths, const CachedAttentionOptions& options);

}  // namespace upslope
