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

}  // namespace upslope
