// The operations of one pass over a tile. Cheap ones run together in a native loop. Each of the
// others runs in its scalar loop, as all do where there are no native loops. A pass of several such
// steps goes through them a strip of the tile at a time, so that their results stay in the
// first-level cache, and memory is kept busy.
#pragma once

#include <span>

#include "kernels/cpu/fused/native/native_loop.h"
#include "kernels/cpu/fused/prefetching.h"

namespace upslope::cpu {

struct StripPass {
  // Where an operand starts: in a value's tile, or else in the strips' scratch.
  struct Place {
    int value = -1;
    int64_t offset = 0;
    int64_t row_bytes = 0;
    int64_t column_bytes = 0;
  };

  struct Step {
    std::optional<NativeLoop> native;
    ScalarLoop loop = nullptr;
    SmallVector<int, 3> operands;  // places
    int result = 0;
    std::optional<int> upcoming;
    // Whether its operands and result lie in the scratch, where a strip's rows follow one another.
    bool is_dense = false;
  };

  // `tiles` has the address of each value's tile.
  void run(std::byte* const* tiles, std::byte* scratch, int64_t rows, int64_t columns) const;

  std::vector<Place> places;
  std::vector<Step> steps;
  int64_t item_bytes = 0;
  int64_t scratch_bytes = 0;
  // If a tile has this many columns, its rows follow one another in every place, and count as one.
  int64_t dense_columns = 0;
};

StripPass assemble(std::span<const TileOperation> operations, std::span<const Prefetch> prefetches,
                   const TileCode& code, const FusedTiling& tiling, const Placements& placements,
                   DType compute);

}  // namespace upslope::cpu
