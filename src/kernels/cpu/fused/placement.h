// Where the values of a fused kernel lie, and what is prefetched while each operation runs.
#pragma once

#include "kernels/cpu/fused/lowering.h"

namespace upslope::cpu {

struct Placement {
  // Of a tile, in elements.
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  // In a thread's scratch, or in a task's partial sums.
  int64_t offset = 0;
  // How many bytes it moves with each iteration of each loop. Empty if it stays put.
  Ints steps;
};

// Some cache lines of an operand's next tile.
struct Prefetch {
  int value = 0;
  int64_t offset = 0;  // from the current tile, in bytes
  int64_t lines = 0;
};

struct Placements {
  Placements(const TileCode& code, const FusedTiling& tiling, DType compute);

  std::vector<Placement> values;
  int64_t scratch_bytes = 0;
  int64_t partial_sums_bytes = 0;
  // Two tiles of scratch, for a reduction's results until they are merged.
  int64_t spare_offsets[2] = {};
};

// For each operation. Memory would be idle while a tile is worked on in the cache, so the next tile
// of each operand is fetched meanwhile, at an even pace.
std::vector<std::vector<Prefetch>> plan_prefetches(const TileCode& code, const FusedTiling& tiling,
                                                   const Placements& placements);

inline constexpr int64_t kLineBytes = 64;

}  // namespace upslope::cpu
