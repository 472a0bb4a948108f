#pragma once

#include <span>

#include "kernels/cpu/fused/prefetching.h"
#include "kernels/cpu/fused/strip_machine.h"

namespace upslope::cpu {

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

StripPass assemble(std::span<const TileOperation> operations, std::span<const Prefetch> prefetches,
                   const TileCode& code, const FusedTiling& tiling, const Placements& placements,
                   DType compute);

}  // namespace upslope::cpu
