// The loops of inner_product.h. They take k six at a time: a pair that is added, one plain k, a
// pair that is subtracted, and another plain k. With alternate signs, the products of neighbours
// do not pile up when the inputs are all positive. Any k that are left over are plain.
#pragma once

#include "kernels/cpu/gemm/strip_kernel.h"

namespace upslope::cpu {

inline constexpr int64_t kInnerProductKc = 384;
inline constexpr int64_t kInnerProductColumns = 2 * kPanelWidth;

// One row of one K block. Its size is an odd number of cache lines, so rows use all of the sets.
struct alignas(kAlignment) ScaledRow {
  float correction;  // the signed sum of x0 x1, after scaling
  float unscale;
  int32_t index;      // which of the block's rows it is
  int32_t fast_rows;  // in the first one: how many rows suit the method. They come first
  alignas(kAlignment) float values[kInnerProductKc];
};

// Sums over one K block of one panel of weights.
struct PanelSums {
  float corrections[kPanelWidth];  // the signed sum of w0 w1
  float squares[kPanelWidth];
  float zeros[kPanelWidth];  // how many weights are 0
};

struct InnerProductLoops {
  // Also adds the squares of the weights at each k to `k_squares`, a panel's width for each.
  void (*sum_panel)(const float* weights, int64_t kc, PanelSums& sums, float* k_squares);
  // `power` is the mean square of a typical column of weights. `k_powers` has the mean square at
  // each k of the block, over that of all k.
  void (*scale_rows)(const RowBlock& rows, const std::byte* const* table, float power,
                     const float* k_powers);
  // With null `corrections`, every row gets the plain sum.
  void (*multiply)(const RowBlock& rows, const Strip& strip, const float* corrections);
};

// Null unless the target is AVX-512, which has the registers for it.
const InnerProductLoops* inner_product_loops();

}  // namespace upslope::cpu
