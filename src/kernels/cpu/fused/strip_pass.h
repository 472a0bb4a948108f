#pragma once

#include <span>

#include "kernels/cpu/fused/placement.h"
#include "kernels/cpu/fused/strip_machine.h"

namespace upslope::cpu {

// Memory would be idle while a tile is worked on in the cache, so each operand's next tile is
// fetched meanwhile.
struct Prefetch {
  int value = 0;
  int64_t ahead = 0;  // in bytes
};

// For each operation, those that come just before it. They are spread evenly over a tile's time.
std::vector<std::vector<Prefetch>> plan_prefetches(const TileCode& code, const FusedTiling& tiling,
                                                   const Placements& placements);

// The operations of one pass, for the strip machine.
struct StripPass {
  // Where one of the program's places starts: in a value's tile, or else in the strips' scratch.
  struct Place {
    int value = -1;
    int64_t offset = 0;
  };

  StripProgram program;
  std::vector<Place> places;
  int64_t scratch_bytes = 0;
  // If a tile has this many columns, its rows follow one another in every place, and count as one.
  int64_t dense_columns = 0;
};

// `prefetches` has an entry for each of the operations.
StripPass assemble(std::span<const TileOperation> operations,
                   const std::vector<Prefetch>* prefetches, const TileCode& code,
                   const FusedTiling& tiling, const Placements& placements, DType compute);

}  // namespace upslope::cpu
