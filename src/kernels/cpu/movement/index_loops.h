// The inner loops of gather and scatter. `data` is the tensor that is indexed, and the `picks` are
// what a gather reads from it or a scatter writes to it. Offsets and strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/combine.h"
#include "upslope/dtype.h"

namespace upslope::cpu {

// Indices along an axis of the data, which has this size and stride.
struct Lookup {
  const int64_t* indices;
  int64_t size;
  int64_t stride;
};

// Sets to[i] to from[i] plus the offset that indices[places[i]] selects. Null `places` stand for 0,
// 1, 2... Throws if an index is out of range.
void add_looked_up(const Lookup& lookup, const int64_t* places, const int64_t* from, int64_t* to,
                   int64_t count);

// `count` runs of evenly spaced elements. Run i starts at data_offsets[i] and pick_offsets[i].
// Null `pick_offsets` stand for 0, 1, 2...
struct Runs {
  std::byte* data;
  std::byte* picks;
  const int64_t* data_offsets;
  const int64_t* pick_offsets;
  int64_t count;
  int64_t length;
  int64_t data_stride;
  int64_t pick_stride;
};

// Moves the runs, in their order.
using MoveLoop = void (*)(Runs runs);

MoveLoop gather_loop(DType dtype);
// A gather that leaves zeros in the data.
MoveLoop take_loop(DType dtype);
MoveLoop scatter_loop(DType dtype, Combine combine);

}  // namespace upslope::cpu
