#pragma once

#include <cstddef>
#include <cstdint>

#include "upslope/dtype.h"

namespace upslope::cpu {

// A two-dimensional piece of an operand. Strides count elements.
struct Tile {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  Tile from(int64_t row, int64_t column, DType dtype) const {
    const auto item = static_cast<int64_t>(item_size(dtype));
    return {data + (row * row_stride + column * column_stride) * item, row_stride, column_stride};
  }
  bool is_dense(int64_t rows, int64_t columns) const {
    return (column_stride == 1 || columns == 1) && (row_stride == columns || rows == 1);
  }
};

using TileCopy = void (*)(const Tile& from, const Tile& to, int64_t rows, int64_t columns);

// The copy that converts `from` to `to`. Null unless they are equal, or one is a compute type, or
// neither is floating.
// A real number becomes an integer by truncation, saturating at 64 bits, then wrapping; NaN is 0.
TileCopy tile_copy(DType from, DType to);

}  // namespace upslope::cpu
