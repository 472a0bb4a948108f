#include "kernels/cpu/gemm/thin_plan.h"

#include <algorithm>
#include <utility>

#include "core/shape.h"
#include "kernels/cpu/gemm/microkernels.h"

namespace upslope::cpu {
namespace {

// Of one operand's block, if that is copied or is read more than once. Three fit any L2 cache.
constexpr int64_t kMaxBlockBytes = 64 * 1024;
// Enough multiply-adds to hide the cost of handing a block to another thread.
constexpr int64_t kTaskMultiplyAdds = 64 * 1024;

int64_t elements_in(const ThinPlan& plan, ProductOperand operand, const PerAxis& sizes) {
  int64_t count = 1;
  for (const ProductAxis axis : {kBatch, kM, kN, kK}) {
    if (plan.spans(operand, axis)) count *= sizes[axis];
  }
  return count;
}

ThinPlan transposed(ThinPlan plan) {
  std::swap(plan.sizes[kM], plan.sizes[kN]);
  std::swap(plan.strides[kA], plan.strides[kB]);
  for (PerAxis& strides : plan.strides) std::swap(strides[kM], strides[kN]);
  plan.is_transposed = true;
  return plan;
}

// The estimates' constants are a least-squares fit to the times of random products on an AMD EPYC.
// Each tile of up to 4 rows loads B's vectors once, and multiplies them by each of its rows.
double loop_cycles(const ThinPlan& plan, int64_t vector_lanes) {
  const auto [batch, m, n, k] = plan.sizes;
  const auto vectors = static_cast<double>(ceil_div(plan.sizes[plan.lanes], vector_lanes));
  if (plan.lanes == kBatch) return vectors * m * n * (4.0 * k + 2);
  const int64_t row_tiles = m / 4 + m % 4 / 2 + m % 2;
  const double step = 0.6 * m + 1.6 * row_tiles;
  if (plan.lanes == kK) {
    // Each dot product ends in a sum of lanes. Columns that do not fill a tile cost more.
    return batch * (10 * row_tiles + n * (vectors * step + 2.7 * m) + 1.2 * (n % 4) * m * vectors);
  }
  // A tile of one vector waits for each multiply-add, and so is hardly faster with fewer rows.
  const int64_t wide = n / (4 * vector_lanes) * 4;
  const double narrow = vectors - wide;
  // Only AVX-512 can store a part of a vector at once.
  const bool has_masks = vector_lanes * item_size(sum_type(plan.dtype)) == 64;
  const int ragged = has_masks || n % vector_lanes == 0 ? 0 : 12;
  return batch * (k * (wide * step + narrow * (0.3 * m + 2.8 * row_tiles)) + 3 * row_tiles +
                  m * (1.7 * wide + 2 * narrow + ragged));
}

bool is_contiguous(const ThinPlan& plan, ProductOperand operand) {
  return !plan.spans(operand, plan.lanes) || plan.sizes[plan.lanes] == 1 ||
         plan.strides[operand][plan.lanes] == 1;
}

double copy_cycles(const ThinPlan& plan, ProductOperand operand) {
  const bool is_fast = is_contiguous(plan, operand) || item_size(plan.dtype) == 4;
  const bool is_one_by_one = plan.lanes != kBatch && plan.spans(operand, kBatch);
  return (is_fast ? 0.45 : 0.8) * elements_in(plan, operand, plan.sizes) +
         10.0 * (is_one_by_one ? plan.sizes[kBatch] : 1);
}

ThinPlan along(ProductAxis lanes, ThinPlan plan, int64_t vector_lanes) {
  const DType sums = sum_type(plan.dtype);
  plan.lanes = lanes;
  plan.loop = is_contiguous(plan, kB) ? thin_loop(lanes, plan.dtype) : nullptr;
  plan.is_buffered = {plan.dtype != sums || !is_contiguous(plan, kA), plan.loop == nullptr,
                      plan.dtype != sums || !is_contiguous(plan, kC)};
  if (plan.loop == nullptr) plan.loop = thin_loop(lanes, sums);
  plan.cycles = loop_cycles(plan, vector_lanes);
  for (const ProductOperand operand : {kA, kB, kC}) {
    if (plan.is_buffered[operand]) plan.cycles += copy_cycles(plan, operand);
  }
  plan.copies_bias =
      plan.has_bias && (plan.dtype != sums || (lanes != kK && plan.strides[kBias][lanes] != 1));
  if (plan.copies_bias) {  // which takes a step for each row of lanes
    const ProductAxis across = lanes == kK ? kN : lanes;
    plan.cycles += elements_in(plan, kC, plan.sizes) * (0.1 + 10.0 / plan.sizes[across]);
  }
  return plan;
}

}  // namespace

ThinPlan fastest_plan(const ThinPlan& product) {
  const int64_t vector_bytes = microkernels(TileOp::gemm, DType::float32).lanes * 4;
  const int64_t vector_lanes =
      std::max<int64_t>(vector_bytes / static_cast<int64_t>(item_size(sum_type(product.dtype))), 1);
  const ThinPlan flipped = transposed(product);
  // The loop along K keeps A in the cache while B streams past it.
  ThinPlan best =
      along(kK, product.sizes[kM] <= product.sizes[kN] ? product : flipped, vector_lanes);
  const auto consider = [&](ProductAxis lanes, const ThinPlan& oriented) {
    if (oriented.sizes[lanes] == 1) return;
    const ThinPlan plan = along(lanes, oriented, vector_lanes);
    if (plan.cycles < best.cycles) best = plan;
  };
  consider(kN, product);
  consider(kN, flipped);
  consider(kBatch, product);
  return best;
}

PerAxis block_sizes(const ThinPlan& plan) {
  const int64_t max_elements =
      kMaxBlockBytes / static_cast<int64_t>(item_size(sum_type(plan.dtype)));
  PerAxis block{1, 1, 1, 1};
  // Lengthens the block along an axis, as far as the caches allow.
  const auto grow = [&](ProductAxis axis, int64_t wanted) {
    if (block[axis] >= std::min(wanted, plan.sizes[axis])) return;
    const int64_t before = std::exchange(block[axis], 1);
    for (const ProductOperand operand : {kA, kB, kC}) {
      const bool streams = operand == kB && !plan.is_buffered[kB];
      if (streams || !plan.spans(operand, axis)) continue;
      const int64_t others = elements_in(plan, operand, block);
      if (others * wanted > max_elements) wanted = max_elements / others;
    }
    if (wanted < plan.sizes[axis] && wanted > 16) wanted -= wanted % (wanted > 64 ? 64 : 16);
    block[axis] = std::clamp(wanted, before, plan.sizes[axis]);
  };
  grow(plan.lanes, 64);
  for (const ProductAxis axis : {kK, kM, kN}) grow(axis, plan.lanes == kBatch ? 8 : 32);
  // Along K, every tile reads A again, which must then stay in the first-level cache.
  grow(plan.lanes, plan.lanes == kK && block[kN] <= 4 ? 8192 : 2048);
  if (plan.lanes != kK) {
    // Each k is a stream of its own, and the CPU's prefetcher follows only a few long ones.
    const int64_t depth = std::clamp<int64_t>(8192 / block[plan.lanes], 16, 256);
    if (!plan.is_buffered[kB]) block[kK] = std::min(block[kK], depth);
    grow(kK, depth);
  } else {
    grow(kN, plan.is_buffered[kA] ? 256 : 64);  // each block copies its part of A again
  }
  for (const ProductAxis axis : {kN, kM, kBatch}) {
    const int64_t volume = block[kBatch] * block[kM] * block[kN] * block[kK];
    if (volume < kTaskMultiplyAdds) grow(axis, block[axis] * (kTaskMultiplyAdds / volume));
  }
  return block;
}

}  // namespace upslope::cpu
