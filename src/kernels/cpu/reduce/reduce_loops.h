#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/movement/tile_copy.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// The state of some reductions in progress, one entry for each.
struct Partials {
  std::byte* value;  // in the compute type
  std::byte* extra;  // an int64 position, or the sum of exponentials less 1; else unused
};

// The elements of one step, with a column stride of 1.
struct Terms : Tile {
  Tile factor{};  // for sum_of_products_loops: what each element is multiplied by
};

struct ReduceLoops {
  // `first` is the position of the tile's first reduced element.
  using Start = void (*)(const Terms& tile, int64_t rows, int64_t columns, int64_t first,
                         Partials out);

  Start each_row;
  Start each_column;
  // Folds in partials of later elements.
  void (*merge)(Partials into, Partials later, int64_t count);
};

// For a compute type. max and min also take uint8, int8, int16 and int32.
ReduceLoops reduce_loops(Reduction kind, DType compute);
// For floats. Dot products, norms and variances end in this, so it is fused by hand.
ReduceLoops sum_of_products_loops(DType compute);

}  // namespace upslope::cpu
