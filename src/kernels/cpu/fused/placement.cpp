#include "kernels/cpu/fused/placement.h"

#include <algorithm>
#include <span>

#include "kernels/scalar_cost.h"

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
  return round_up(stride * item_of(value), kLineBytes);
}

int64_t take(int64_t& used, int64_t bytes) { return std::exchange(used, used + bytes); }

// The rows of the operand's tile, `ahead` bytes on. Rows that lie close together count as one.
void add_rows(int value, int64_t item, const Placement& place, const FusedTiling& tiling,
              int64_t ahead, std::vector<Prefetch>& runs) {
  int64_t rows = place.row_stride == 0 ? 1 : tiling.rows().chunk;
  int64_t length = tiling.columns().chunk;
  int64_t stride = place.row_stride;
  if (place.column_stride != 1) {
    if (place.row_stride != 1) return;
    std::swap(rows, length);
    stride = place.column_stride;
  }
  if (stride > 0 && stride <= 2 * length) length += (std::exchange(rows, 1) - 1) * stride;
  for (int64_t row = 0; row < rows; ++row)
    runs.push_back({value, ahead + row * stride * item, ceil_div(length * item, kLineBytes)});
}

// Deals the lines out in proportion to the time that each operation takes.
void spread(std::span<Prefetch> runs, std::span<const TileOperation> operations,
            std::vector<Prefetch>* prefetches) {
  const auto cost = [](const TileOperation& operation) {
    return (operation.covers & kColumns) == 0 ? 0 : std::max(cycles_of(operation.op), 1);
  };
  int64_t lines = 0;
  int64_t cycles = 0;
  for (const Prefetch& run : runs) lines += run.lines;
  for (const TileOperation& operation : operations) cycles += cost(operation);
  for (size_t index = 0; index < operations.size() && cycles > 0; ++index) {
    int64_t share = lines * cost(operations[index]) / cycles;
    lines -= share;
    cycles -= cost(operations[index]);
    while (share > 0) {
      Prefetch& run = runs.front();
      const int64_t taken = std::min(share, run.lines);
      prefetches[index].push_back({run.value, take(run.offset, taken * kLineBytes), taken});
      share -= taken;
      run.lines -= taken;
      if (run.lines == 0) runs = runs.subspan(1);
    }
  }
}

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

  // Whole tiles take turns in a few registers. A loop may write over an operand that it reads last.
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
    if (operation.kind == Kind::loop) release_operands(operation);
    for (const int id : operation.results) {
      const TileValue& value = code.values[id];
      if (value.home != Home::scratch) continue;
      const bool waits = tiling.tiles_per_block > 1 && last_reader[id] != nullptr &&
                         last_reader[id]->stage != operation.stage;
      const int64_t bytes = lay_out(value, tiling, waits ? tiling.reduced : 0, values[id]);
      holds_register[id] = !waits && is_sweep(operation.stage) && value.dtype == compute &&
                           ((value.varies ^ tiling.all) & kTileLoops) == 0;
      const bool reuses = holds_register[id] && !free_registers.empty();
      values[id].offset = reuses ? free_registers.back() : take(scratch_bytes, bytes);
      if (reuses) free_registers.pop_back();
    }
    release_operands(operation);
  }
}

std::vector<std::vector<Prefetch>> plan_prefetches(const TileCode& code, const FusedTiling& tiling,
                                                   const Placements& placements) {
  const std::span<const TileOperation> operations = code.operations;
  std::vector<std::vector<Prefetch>> prefetches(operations.size());
  // The loop that leads to the next tile.
  const bool is_swept = tiling.tiles_per_block > 1;
  size_t loop = 0;
  while (loop < tiling.loops.size() && (tiling.loops[loop].chunk == tiling.loops[loop].size ||
                                        has(tiling.reduced, loop) != is_swept)) {
    ++loop;
  }
  if (loop == tiling.loops.size()) return prefetches;

  std::vector<bool> is_fetched(code.values.size(), false);
  std::vector<Prefetch> runs;
  const auto fetch = [&](int id) {
    const TileValue& value = code.values[id];
    if (value.home != Home::operand || value.varies != tiling.all || is_fetched[id]) return;
    is_fetched[id] = true;
    const Placement& place = placements.values[id];
    add_rows(id, item_of(value), place, tiling, place.steps[loop] * tiling.loops[loop].chunk, runs);
  };
  for (size_t first = 0, end = 1; end <= operations.size(); ++end) {
    std::ranges::for_each(operations[end - 1].operands, fetch);
    fetch(operations[end - 1].results[0]);
    if (end < operations.size() && !(is_swept && operations[end].stage != operations[first].stage))
      continue;
    spread(runs, operations.subspan(first, end - first), &prefetches[first]);
    runs.clear();
    first = end;
  }
  return prefetches;
}

}  // namespace upslope::cpu
