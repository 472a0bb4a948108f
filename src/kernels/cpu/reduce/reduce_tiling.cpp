#include "kernels/cpu/reduce/reduce_tiling.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {
namespace {

// A step is read twice for logsumexp, so it must stay in the first-level cache.
constexpr int64_t kStepBytes = 16 * 1024;
// A row shorter than this costs more to fold across lanes than to gather into columns.
constexpr int64_t kShortRow = 32;

int64_t step_capacity(const ReduceTiling::Limits& limits) {
  return std::min(limits.tile_elements, kStepBytes / limits.item_bytes);
}

}  // namespace

ReduceTiling::ReduceTiling(std::span<const Layout> operands, size_t lead, const Ints& axes,
                           const Limits& limits)
    : outer_kept(loops_in_memory_order(operands, lead, axes, /*is_inside=*/false)),
      outer_reduced(loops_in_memory_order(operands, lead, axes, /*is_inside=*/true)) {
  reduced = take_long_loop(outer_reduced);
  // Gathering along another loop pays only if a step would have next to nothing to do.
  const bool is_tiny = outer_kept.innermost().size * reduced.size < 2 * kShortRow;
  kept = is_tiny ? take_long_loop(outer_kept) : outer_kept.take_innermost();
  layers = outer_kept.take_innermost();
  if (!choose_folding(lead, limits)) choose_tiles(lead, limits);
  if (fold == 1 && count() > 0) {
    const int64_t most = std::min(limits.block_outputs, kTaskElements / count());
    block_layers = std::max<int64_t>(std::min(most / block_outputs, layers.size), 1);
  }
  choose_tasks();
}

// A few columns would leave lanes idle. If their rows are adjacent, several are read as one long
// row, and its parts are merged at the end.
bool ReduceTiling::choose_folding(size_t lead, const Limits& limits) {
  constexpr int64_t kMinRows = 8;  // in a step, to spread the cost of merging
  const int64_t columns = kept.size;
  // The first input may reach the loops as it lies, so its rows must be adjacent too.
  if (limits.keeps_order || columns < 2 || columns > limits.block_outputs ||
      kept.strides[lead] != 1 || reduced.strides[lead] != columns ||
      (kept.strides[0] == 1 && reduced.strides[0] != columns)) {
    return false;
  }
  const int64_t widest = std::min(kMaxBlockOutputs, step_capacity(limits) / kMinRows);
  const int64_t most = std::min(
      {widest / columns, reduced.size / (2 * kMinRows), std::max<int64_t>(128 / columns, 16)});
  if (most < 2) return false;
  fold = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
  block_outputs = columns;
  step_length = fold * std::min<int64_t>(limits.tile_elements / (fold * columns), 32);
  return true;
}

void ReduceTiling::choose_tiles(size_t lead, const Limits& limits) {
  const bool reduced_is_inner =
      kept.size == 1 || std::abs(reduced.strides[lead]) < std::abs(kept.strides[lead]);
  by_rows =
      kept.size < 8 ? reduced.size > kept.size : reduced_is_inner && reduced.size >= kShortRow;
  const int64_t capacity = step_capacity(limits);
  const int64_t length = std::max<int64_t>(reduced.size, 1);
  const int64_t widest = std::clamp<int64_t>(kept.size, 1, limits.block_outputs);
  if (by_rows) {
    // Rows that interleave in memory are read together.
    const int64_t together = reduced_is_inner ? 1 : widest;
    step_length = std::min(length, capacity / together);
    rows_per_tile = capacity / step_length;
    block_outputs =
        length > step_length ? together : std::clamp<int64_t>(kTaskElements / length, 1, widest);
  } else {
    // Sixteen rows or more spread the cost of merging; over 64, a running sum loses accuracy.
    step_length =
        std::min({length, limits.tile_elements, std::clamp<int64_t>(capacity / widest, 16, 64)});
    block_outputs = std::min(widest, limits.tile_elements / step_length);
  }
}

void ReduceTiling::choose_tasks() {
  constexpr int64_t kEnoughTasks = 64;
  blocks_per_row = ceil_div(kept.size, block_outputs);
  blocks_per_stack = ceil_div(layers.size, block_layers);
  blocks = outer_kept.iterations() * blocks_per_stack * blocks_per_row;
  steps_per_row = ceil_div(reduced.size, step_length);
  steps = outer_reduced.iterations() * steps_per_row;
  const int64_t step_elements = block_layers * block_outputs * step_length;
  const int64_t wanted =
      std::max(ceil_div(kTaskElements, step_elements), ceil_div(steps * blocks, kEnoughTasks));
  steps_per_piece = std::min(kMaxStepsPerPiece,
                             static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted))));
  pieces = std::max<int64_t>(ceil_div(steps, steps_per_piece), 1);
  pieces_per_task =
      ceil_div(kTaskElements, step_elements * std::clamp<int64_t>(steps, 1, steps_per_piece));
}

LoopAxis take_long_loop(LoopNest& nest) {
  const auto& loops = nest.axes();
  if (loops.size() < 2 || loops.back().size >= 8) return nest.take_innermost();
  return nest.take(std::ranges::max_element(loops, {}, &LoopAxis::size) - loops.begin());
}

LoopNest loops_in_memory_order(std::span<const Layout> operands, size_t lead, const Ints& axes,
                               bool is_inside) {
  Ints chosen;
  for (const int64_t axis : axis_order(operands[lead])) {
    if (std::ranges::binary_search(axes, axis) == is_inside) chosen.push_back(axis);
  }
  return {operands, chosen};
}

}  // namespace upslope::cpu
