// The kernels of a key-value cache. ops/gemm/kv_cache.h says what they compute.
#pragma once

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The inputs are those of CachedInput, and then the score program's. Null unless the cache is
// float32 or float16.
KernelPtr prepare_cached_attention(const CachedAttentionProblem& problem, Operands operands);

// The inputs are the past, the new entries and the lengths. The output may be the past itself.
KernelPtr prepare_cache_extension(const Operands& operands);

}  // namespace upslope::cpu
