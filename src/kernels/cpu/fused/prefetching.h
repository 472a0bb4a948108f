#pragma once

#include "kernels/cpu/fused/placement.h"

namespace upslope::cpu {

// One in every four of an operand's cache lines, some way ahead.
struct Prefetch {
  int value = 0;
  int64_t ahead = 0;  // in bytes
  int quarter = 0;
};

// For each pass. They are spread evenly over a tile's time.
std::vector<std::vector<Prefetch>> plan_prefetches(const TileCode& code, const FusedTiling& tiling,
                                                   const Placements& placements);

// Splits a count in proportion to the costs.
std::vector<size_t> share_out(size_t count, const std::vector<size_t>& costs);

}  // namespace upslope::cpu
