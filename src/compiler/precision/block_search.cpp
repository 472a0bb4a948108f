// Rounding to the grid that just spans a block is seldom best. A grid that clips the block's ends a
// little is finer, and once the codes are chosen, a least-squares fit gives a better scale and zero
// point for them. The search tries a few such grids, and keeps the best fit for each block.
#include "compiler/precision/block_search.h"

#include "core/threads.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// How many steps more than it has codes each grid spreads the block over.
constexpr double kExtraSteps[] = {0, -1, -0.5, 0.33, 0.66, 1, 1.5, 2};
// The search takes this many weights at a time, which then stay in the cache.
constexpr int64_t kWeightsAtOnce = 32 << 10;

// With both in bfloat16, a weight takes 5 bits in all, or 8.5.
int64_t block_size_for(int64_t bits) { return bits == 4 ? 32 : 64; }

struct Grid {
  Tensor scale;
  Tensor zero_point;
};

Tensor codes_on(const Grid& grid, const Tensor& weights, double top) {
  static const auto nearest = make_program<4>(
      "nearest", [](const Expr& weight, const Expr& steps, const Expr& zero, const Expr& highest) {
        return scalar::clamp(scalar::round(weight * steps + zero), 0, highest);
      });
  return elementwise(nearest, {weights, reciprocal(grid.scale), grid.zero_point, top},
                     DType::float32);
}

// `weights` is [blocks, block size, channels], and the powers add up to 1 in each block.
Grid search_grid(const Tensor& weights, const Tensor& powers, int64_t bits) {
  const double top = (1 << bits) - 1;
  const auto total = [](const Tensor& x) { return sum(x, {1}, true); };
  const Tensor low = minimum(amin(weights, {1}, true), 0);
  const Tensor span = maximum(maximum(amax(weights, {1}, true), 0) - low, 1e-30);
  const Tensor mean = total(powers * weights);
  Grid best{span / top, -low / span * top};
  Tensor best_gain = zeros(low.shape());
  // With 8 bits the gain would be less than the rounding of the scale loses.
  for (const double extra : std::span(kExtraSteps).first(bits == 4 ? std::size(kExtraSteps) : 0)) {
    const Tensor step = span / (top + extra);
    const Tensor codes = codes_on({step, -low / step - extra / 2}, weights, top);
    const Tensor weighted = powers * codes;
    const Tensor mean_code = total(weighted);
    const Tensor variance = total(weighted * codes) - mean_code * mean_code;
    const Tensor scale = (total(weighted * weights) - mean_code * mean) / variance;
    const Tensor gain = square(scale / span) * variance;  // the variance that the fit explains
    const Tensor is_better = logical_and(gt(gain, best_gain), gt(variance, 0.01));
    best_gain = where(is_better, gain, best_gain);
    best = {where(is_better, scale, best.scale),
            where(is_better, mean_code - mean / scale, best.zero_point)};
  }
  return {cast(best.scale, DType::bfloat16), cast(best.zero_point, DType::bfloat16)};
}

// As [blocks, block size, 1]. No element counts for nothing, since the powers are only a guess.
Tensor powers_by_block(const Tensor& powers, int64_t k, int64_t block_size) {
  Tensor relative = expand(powers / mean(powers) + 0.01, {k});
  if (all(isfinite(relative)).item() == 0) relative = ones({k});
  const Tensor blocks =
      reshape(pad_axis(relative, 0, 0, round_up(k, block_size) - k), {-1, block_size, 1});
  return blocks / sum(blocks, {1}, true);
}

}  // namespace

BlockWeights quantize_in_blocks(const Tensor& weights, const Tensor& powers, int64_t bits) {
  const TracerScope untraced(nullptr);
  const int64_t channels = weights.size(0);
  const int64_t k = weights.size(1);
  const int64_t block_size = block_size_for(bits);
  const int64_t blocks = ceil_div(k, block_size);
  const Tensor importance = powers_by_block(powers, k, block_size);
  const Tensor codes = empty({channels, k}, DType::uint8);
  const Grid all{empty({channels, blocks}), empty({channels, blocks})};
  const int64_t at_once = round_up(ceil_div(kWeightsAtOnce, k), 32);
  parallel_for(ceil_div(channels, at_once), [&](int64_t task, int) {
    const int64_t first = task * at_once;
    const int64_t count = std::min(at_once, channels - first);
    const auto part_of = [&](const Tensor& x) {
      return transpose(narrow(x, 0, first, count), 0, 1);
    };
    const Tensor padded =
        pad_axis(cast(part_of(weights), DType::float32), 0, 0, blocks * block_size - k);
    const Tensor part = split_axis(contiguous(padded), 0, {blocks, block_size});
    const Grid rounded = search_grid(part, importance, bits);
    const Grid grid{cast(rounded.scale, DType::float32), rounded.zero_point};
    overwrite(part_of(codes),
              narrow(flatten(codes_on(grid, part, (1 << bits) - 1), 0, 1), 0, 0, k));
    overwrite(part_of(all.scale), squeeze(grid.scale, {1}));
    overwrite(part_of(all.zero_point), squeeze(grid.zero_point, {1}));
  });
  return pack_block_weights(codes, all.scale, all.zero_point, bits, block_size);
}

}  // namespace upslope
