// What kernels are asked to compute, in terms that do not depend on the device.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/program.h"
#include "upslope/small_vector.h"

namespace upslope {

// Packed weights hold this many output channels side by side: one cache line of float32, and a
// whole number of vectors on every target. It is part of the .om format.
inline constexpr int64_t kPanelWidth = 16;

enum class Reduction : uint8_t {
  sum,
  mean,
  prod,
  max,  // max and min give NaN if any element is
  min,
  argmax,  // the first on a tie
  argmin,
  logsumexp,
  // Two results: the maximum m, and sum(exp(x - m)) - 1. Keeping the 1 out keeps tiny terms.
  exp_sum,
};

constexpr bool finds_position(Reduction kind) {
  return kind == Reduction::argmax || kind == Reduction::argmin;
}

// Each element is loaded through one program, and each result leaves through another.
struct ReduceProblem {
  Reduction kind = Reduction::sum;
  Ints sizes;  // what the inputs broadcast to
  Ints axes;   // sorted
  DType compute = DType::float32;
  ProgramPtr load;
  ProgramPtr finish;  // may be null
};

// A sliding window. Each list has an entry for each spatial axis.
struct Window {
  Ints size;
  Ints strides;
  Ints dilations;
  Ints pads_before;
};

// The inputs of a convolution or matmul are (x, weights); or, if it is fused, x, packed weights,
// a bias, and the epilogue's further inputs. The epilogue's first input is the product plus bias.
struct ConvProblem {
  Window window;
  int64_t groups = 1;
  ProgramPtr epilogue;  // null unless fused
};

// Each channel has a filter of its own. Such filters are packed as if they were one group.
constexpr bool is_depthwise(int64_t groups, int64_t in_channels, int64_t out_channels) {
  return groups > 1 && groups == in_channels && groups == out_channels;
}

// The inputs of a product of 8-bit integers or of bfloat16, before those of its epilogue. The
// weights are packed with four bytes of depth side by side. The epilogue's first input is
// ((x - zero) * weights) * x scale * scales + bias; `sums` are each column's sum of weights.
enum QuantizedInput : uint8_t {
  kQuantizedX,
  kQuantizedWeights,
  kQuantizedBias,
  kQuantizedScales,
  kQuantizedSums,
  kQuantizedXScale,  // one number, or for a matmul one for each row
  kQuantizedXZero,
  kQuantizedInputs,
};

// The inputs of a matmul with block-quantized weights, before those of its epilogue.
// ops/gemm/block_weights.h has the layout.
enum BlockInput : uint8_t {
  kBlockX,
  kBlockCodes,
  kBlockBias,
  kBlockScales,
  kBlockZeroPoints,
  kBlockInputs,
};

// The size of a block of weights is a multiple of this.
inline constexpr int64_t kBlockUnit = 16;

// How many elements of a row of x share a scale, if x is rounded to int8.
constexpr int64_t group_size_for(int64_t block_size) { return block_size % 32 == 0 ? 32 : 16; }

struct BlockMatmulProblem {
  int64_t bits = 4;  // or 8
  int64_t block_size = 32;
  bool rounds_input = false;  // to int8, with a scale for each group
  ProgramPtr epilogue;
};

enum class Pooling : uint8_t { max, sum };

enum class ScanKind : uint8_t { sum, prod, logsumexp };

// softmax(score(scale * queries x keys, ...)) x values. The inputs are queries [..., L, d], keys
// [..., d, S], values [..., S, e], and then the further inputs of `score`.
struct AttentionProblem {
  double scale = 1;
  ProgramPtr score;
  std::optional<int64_t> causal_offset;  // query i sees the keys up to i plus this
  bool zeroes_nan = false;               // a query that sees no key gives zeros
};

// The inputs of attention over a cache, before the further inputs of `score`.
// ops/gemm/kv_cache.h has their shapes.
enum CachedInput : uint8_t {
  kCachedQueries,
  kCachedKeys,
  kCachedValues,
  kCachedLengths,
  kCachedInputs
};

struct CachedAttentionProblem {
  double scale = 1;
  ProgramPtr score;
  bool is_causal = false;
  int64_t window = 0;  // if not 0, a causal query sees only this many keys, its own among them
  bool zeroes_nan = false;
};

}  // namespace upslope
