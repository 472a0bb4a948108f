#include "kernels/cpu/fused/placement.h"

#include <algorithm>

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

bool has(LoopSet set, size_t loop) { return (set >> loop & 1) != 0; }

int64_t item_of(const TileValue& value) { return static_cast<int64_t>(item_size(value.dtype)); }

// Lays the value out densely: whole along some loops, and one chunk long along the others. Returns
// its size in bytes.
int64_t lay_out(const TileValue& value, const FusedTiling& tiling, LoopSet whole,
                Placement& place) {
  int64_t stride = 1;
  if (whole != 0) place.steps.resize(tiling.loops.size(), 0);
  for (size_t loop = 0; loop < tiling.loops.size(); ++loop) {
    if (!has(value.varies, loop)) continue;
    if (loop < 2) (loop == 0 ? place.column_stride : place.row_stride) = stride;
    if (has(whole, loop)) place.steps[loop] = stride * item_of(value);
    stride *= has(whole, loop) ? tiling.loops[loop].size : tiling.loops[loop].chunk;
  }
  return round_up(stride * item_of(value), kAlignment);
}

int64_t take(int64_t& used, int64_t bytes) { return std::exchange(used, used + bytes); }

}  // namespace

Placements::Placements(const TileCode& code, const FusedTiling& tiling, DType compute)
    : values(code.values.size()) {
  for (size_t id = 0; id < values.size(); ++id) {
    const TileValue& value = code.values[id];
    Placement& place = values[id];
    if (value.home == Home::partial_sums)
      place.offset = take(partial_sums_bytes, lay_out(value, tiling, tiling.all, place));
    if (value.home != Home::operand) continue;
    place.row_stride = tiling.rows().strides[value.index];
    place.column_stride = tiling.columns().strides[value.index];
    for (const auto& loop : tiling.loops)
      place.steps.push_back(loop.strides[value.index] * item_of(value));
  }

  std::vector<const TileOperation*> last_reader(values.size(), nullptr);
  for (const TileOperation& operation : code.operations) {
    for (const int operand : operation.operands) last_reader[operand] = &operation;
  }
  Placement tile;
  const int64_t tile_bytes = lay_out({tiling.all, compute}, tiling, 0, tile);
  for (int64_t& offset : spare_offsets) offset = take(scratch_bytes, tile_bytes);

  // Whole tiles take turns in a few registers. An operation may write over an operand that it reads
  // last.
  std::vector<int64_t> free_registers;
  std::vector<bool> holds_register(values.size(), false);
  const auto release_operands = [&](const TileOperation& operation) {
    for (const int id : operation.operands) {
      if (!holds_register[id] || last_reader[id] != &operation) continue;
      holds_register[id] = false;
      free_registers.push_back(values[id].offset);
    }
  };
  for (const TileOperation& operation : code.operations) {
    if (operation.kind == Kind::apply) release_operands(operation);
    for (const int id : operation.results) {
      const TileValue& value = code.values[id];
      if (value.home != Home::scratch || operation.kind == Kind::accumulate) continue;
      const bool waits = tiling.tiles_per_block > 1 && last_reader[id] != nullptr &&
                         last_reader[id]->stage != operation.stage;
      const int64_t bytes =
          lay_out(value, tiling, waits ? tiling.reduced & value.varies : 0, values[id]);
      holds_register[id] = !waits && is_sweep(operation.stage) && value.dtype == compute &&
                           ((value.varies ^ tiling.all) & kTileLoops) == 0;
      const bool reuses = holds_register[id] && !free_registers.empty();
      values[id].offset = reuses ? free_registers.back() : take(scratch_bytes, bytes);
      if (reuses) free_registers.pop_back();
    }
    release_operands(operation);
  }
}

}  // namespace upslope::cpu
