#pragma once

#include <algorithm>
#include <cstdlib>

#include "kernels/cpu/movement/tile_copy.h"

namespace upslope::cpu {

// Whether neighbours in memory lie in different rows.
inline bool is_transposed(const Tile& tile) {
  return tile.row_stride == 1 && std::abs(tile.column_stride) > 1;
}

struct PieceShape {
  int64_t rows;
  int64_t columns;
};

// How to cut a tile that is not empty into pieces of at most `capacity` elements. They follow the
// rows, except that a transposed tile is cut into squares, which use up each cache line they fetch.
inline PieceShape piece_shape(int64_t rows, int64_t columns, int64_t capacity, bool has_transpose) {
  if (rows * columns <= capacity) return {rows, columns};
  int64_t height = 1;
  while (has_transpose && height < rows && 4 * height * height <= capacity) height *= 2;
  const int64_t width = std::min(columns, capacity / height);
  return {std::min(rows, capacity / width), width};
}

}  // namespace upslope::cpu
