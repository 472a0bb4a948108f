#include "kernels/cpu/reduce/normalize_tiling.h"

#include <algorithm>

#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/reduce/reduce_tiling.h"

namespace upslope::cpu {
namespace {

using enum NormTiling::Operand;

// With its gradient and its result, a tile of rows stays in the first-level cache.
constexpr int64_t kRowTileElements = 2048;
constexpr int64_t kMaxPartChannels = 1024;

bool varies(const LoopAxis& loop) { return loop.strides[kParameters] != 0; }

// Takes the loops over channels out of the nests.
void find_channels(NormTiling& tiling) {
  const auto& loops = tiling.outer_positions.axes();
  const int64_t group_stride = tiling.outer_groups.innermost().strides[kX];
  if (const auto* found = std::ranges::find_if(loops, varies); found != loops.end()) {
    tiling.members = tiling.outer_positions.take(found - loops.begin());
  } else if (loops.size() > 1 && loops.back().size == group_stride && group_stride < 32) {
    // Short runs of each group lie side by side. Calling them channels lets vectors span groups.
    tiling.members = tiling.outer_positions.take_innermost();
  }
  const int64_t member_stride = tiling.members.strides[kX];
  if (tiling.members.size == 1 || tiling.members.size * member_stride == group_stride) {
    tiling.groups = tiling.outer_groups.take_innermost();
  }
  tiling.channel_stride = tiling.members.size == 1 ? group_stride : member_stride;
}

void choose_tiles(NormTiling& tiling) {
  const int64_t members = tiling.members.size;
  const int64_t length = tiling.positions.size;
  const bool are_channels_inner = tiling.channel_stride == 1;
  const int64_t wanted_channels =
      are_channels_inner ? kMaxPartChannels : std::min(kMaxPartChannels, kRowTileElements / length);
  tiling.groups_per_part = std::clamp<int64_t>(wanted_channels / members, 1, tiling.groups.size);
  const int64_t channels = tiling.groups_per_part * members;
  // Fewer channels would leave most of a vector idle, so those are gathered into rows.
  if (are_channels_inner && channels >= 8) {
    tiling.layout = NormLayout::channel_columns;
    tiling.tile_channels = std::min<int64_t>(channels, 256);
    // Over 64 rows, a running sum loses accuracy.
    tiling.tile_positions =
        std::min<int64_t>(64, NormTiling::kMaxTileElements / tiling.tile_channels);
  } else {
    tiling.tile_positions =
        std::min(length, kRowTileElements / (are_channels_inner ? channels : 1));
    tiling.tile_channels = kRowTileElements / tiling.tile_positions;
  }
}

void choose_tasks(NormTiling& tiling, int64_t elements, bool sums_parameters) {
  constexpr int64_t kEnoughStripes = 8;
  tiling.stripes = std::clamp<int64_t>(elements / kTaskElements, 1, tiling.parts());
  if (sums_parameters) {  // each stripe has its own two rows of sums, which must stay a small share
    tiling.stripes = std::clamp<int64_t>(elements / tiling.positions.size / 32, 1,
                                         std::min<int64_t>(tiling.stripes, 64));
  }
  if (tiling.stripes >= kEnoughStripes) return;
  tiling.pieces = std::clamp<int64_t>(elements / tiling.parts() / (2 * kTaskElements), 1,
                                      std::min<int64_t>(tiling.steps(), 32));
}

}  // namespace

std::optional<NormTiling> tile_norm(std::span<const Layout> operands, const Ints& axes,
                                    bool is_layer_norm, bool is_backward) {
  const LoopAxis once{1, Ints(kOperands, 0)};
  NormTiling tiling{
      .outer_groups = loops_in_memory_order(operands, kX, axes, /*is_inside=*/false),
      .outer_positions = loops_in_memory_order(operands, kX, axes, /*is_inside=*/true),
      .groups = once,
      .members = once};
  if (is_layer_norm) {
    tiling.layout = NormLayout::weighted_rows;
    tiling.groups = tiling.outer_groups.take_innermost();
    tiling.channel_stride = tiling.groups.strides[kX];
  } else {
    find_channels(tiling);
    if (std::ranges::any_of(tiling.outer_positions.axes(), varies)) return std::nullopt;
  }
  tiling.positions = tiling.outer_positions.take_innermost();
  choose_tiles(tiling);
  choose_tasks(tiling, operands[kX].count(), is_layer_norm && is_backward);
  return tiling;
}

}  // namespace upslope::cpu
