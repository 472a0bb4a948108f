#include "kernels/cpu/fused/prefetching.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <span>

#include "kernels/scalar_cost.h"

namespace upslope::cpu {
namespace {

// Not a multiple of 4096, where the lines would compete with those in use for the same cache sets.
constexpr int64_t kNearBytes = 3072;

// Among the passes over whole tiles.
void spread(std::span<const Prefetch> streams, std::span<const TileOperation> operations,
            const FusedTiling& tiling, std::vector<std::vector<Prefetch>>& prefetches) {
  const int first = operations.front().pass;
  std::vector<size_t> costs(operations.back().pass - first + 1, 0);
  for (const TileOperation& operation : operations) {
    if (operation.runs_on_strips() && ((operation.covers ^ tiling.all) & kTileLoops) == 0)
      costs[operation.pass - first] += std::max(cycles_of(operation.op), 2);
  }
  const std::vector<size_t> shares = share_out(streams.size(), costs);
  for (size_t i = 0; i < shares.size(); ++i) {
    prefetches[first + i].assign(streams.begin(), streams.begin() + shares[i]);
    streams = streams.subspan(shares[i]);
  }
}

}  // namespace

std::vector<size_t> share_out(size_t count, const std::vector<size_t>& costs) {
  size_t left = std::reduce(costs.begin(), costs.end());
  std::vector<size_t> shares;
  for (const size_t cost : costs) {
    shares.push_back(cost == 0 ? 0 : (count * cost + left / 2) / left);
    count -= shares.back();
    left -= cost;
  }
  return shares;
}

std::vector<std::vector<Prefetch>> plan_prefetches(const TileCode& code, const FusedTiling& tiling,
                                                   const Placements& placements) {
  const std::span<const TileOperation> operations = code.operations;
  std::vector<std::vector<Prefetch>> prefetches(operations.back().pass + 1);
  // The loop that leads to the next tile.
  const bool is_swept = tiling.tiles_per_block > 1;
  size_t loop = 0;
  while (loop < tiling.loops.size() && (tiling.loops[loop].chunk == tiling.loops[loop].size ||
                                        ((tiling.reduced >> loop & 1) != 0) != is_swept)) {
    ++loop;
  }
  if (loop == tiling.loops.size()) return prefetches;

  std::set<int> passes;
  for (const TileOperation& operation : operations) {
    if (operation.covers == tiling.all) passes.insert(operation.pass);
  }
  const bool is_one_pass = passes.size() == 1;

  std::vector<bool> is_fetched(code.values.size(), false);
  std::vector<Prefetch> streams;
  const auto fetch = [&](int id) {
    const TileValue& value = code.values[id];
    const Placement& place = placements.values[id];
    if (value.home != TileValue::Home::operand || value.varies != tiling.all ||
        place.column_stride != 1 || is_fetched[id])
      return;
    is_fetched[id] = true;
    // A single pass can fetch just ahead of itself, which the first-level cache then keeps.
    const bool is_run = place.row_stride == tiling.columns().size || tiling.rows().chunk == 1;
    const int64_t next_tile = place.steps[loop] * tiling.loops[loop].chunk;
    const int64_t ahead = is_one_pass && is_run ? kNearBytes : next_tile;
    for (int quarter = 0; quarter < 4; ++quarter) streams.push_back({id, ahead, quarter});
  };
  for (size_t first = 0, end = 1; end <= operations.size(); ++end) {
    std::ranges::for_each(operations[end - 1].operands, fetch);
    fetch(operations[end - 1].results[0]);
    if (end < operations.size() && !(is_swept && operations[end].stage != operations[first].stage))
      continue;
    spread(streams, operations.subspan(first, end - first), tiling, prefetches);
    streams.clear();
    first = end;
  }
  return prefetches;
}

}  // namespace upslope::cpu
