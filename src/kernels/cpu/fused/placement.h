// Where the values of a fused kernel lie.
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

// The values whose home is a strip are left to their passes.
struct Placements {
  Placements(const TileCode& code, const FusedTiling& tiling, DType compute);

  std::vector<Placement> values;
  int64_t scratch_bytes = 0;
  int64_t partial_sums_bytes = 0;
  // Scratch for a reduction's two results, until they are merged.
  int64_t spare_offsets[2] = {};
};

}  // namespace upslope::cpu
