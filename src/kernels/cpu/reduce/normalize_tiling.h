// How the norms see their input, and how they cut it up.
#pragma once

#include <optional>

#include "kernels/cpu/reduce/normalize_loops.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {

// A group is the elements that are normalised together. It has one or more channels, which each
// have a weight and a bias of their own, and many positions. A layer norm's parameters vary with
// the position instead, so each of its rows is a group of one channel.
//
// Neighbouring groups make a part, which is added up and then written while it is in the cache. A
// task takes a stripe of parts; or if there are few, each part is shared out in pieces. All of this
// follows from the layouts alone, so results do not depend on the number of threads.
struct NormTiling {
  // The strides that each loop has.
  enum Operand : uint8_t { kX, kParameters, kMoments, kParameterSums, kOperands };
  static constexpr int64_t kMaxTileElements = 4096;

  LoopNest outer_groups;
  LoopNest outer_positions;
  LoopAxis groups;
  LoopAxis members;  // the channels of one group
  LoopAxis positions;
  int64_t channel_stride = 0;  // in x
  NormLayout layout = NormLayout::channel_rows;

  int64_t tile_channels = 1;
  int64_t tile_positions = 1;
  int64_t groups_per_part = 1;
  int64_t stripes = 1;
  int64_t pieces = 1;

  int64_t group_elements() const {
    return members.size * outer_positions.iterations() * positions.size;
  }
  int64_t parts_per_row() const { return ceil_div(groups.size, groups_per_part); }
  int64_t parts() const { return outer_groups.iterations() * parts_per_row(); }
  // A step is one tile's positions, in all the channels of a part.
  int64_t steps_per_row() const { return ceil_div(positions.size, tile_positions); }
  int64_t steps() const { return outer_positions.iterations() * steps_per_row(); }
};

// The layouts are in the order of NormTiling::Operand, with x's sizes, and x is dense. Returns
// nothing if the parameters vary along the normalised axes in a way that is not one loop.
std::optional<NormTiling> tile_norm(std::span<const Layout> operands, const Ints& axes,
                                    bool is_layer_norm, bool is_backward);

}  // namespace upslope::cpu
