#include "kernels/cpu/fused/tiling.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/movement/pieces.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {
namespace {

// Temporaries take only a strip, so a tile can be large enough to hide the cost of starting it. A
// block stays in the second-level cache.
constexpr int64_t kTileBytes = 16 * 1024;
constexpr int64_t kMaxBlockElements = 256 * 1024;
// Shorter runs of memory are fetched slowly.
constexpr int64_t kMinRunBytes = 1024;
// A tile with fewer elements costs more to start than to run.
constexpr int64_t kSmallTile = 64;
// Shorter rows leave vectors part empty.
constexpr int64_t kShortRow = 16;
// What is computed once for each row then fills whole vectors.
constexpr int64_t kVectorRows = 8;
// A task's partial sums should be this many times smaller than its share of an input.
constexpr int64_t kTermsPerPartial = 64;
// Where a row lies across the vectors, its terms are added one by one, and more would lose
// accuracy.
constexpr int64_t kMaxSumChain = 4096;
constexpr int64_t kMinTasks = 8;

bool is_sum(const FusedStep& step) {
  return step.reduction == Reduction::sum || step.reduction == Reduction::mean;
}

// The first of the reductions that need whole rows, if there is one.
std::optional<size_t> find_row_reduction(const FusedProblem& problem, size_t input_count) {
  std::vector<std::optional<size_t>> reducer(input_count);  // of each value
  for (size_t index = 0; index < problem.steps.size(); ++index) {
    const FusedStep& step = problem.steps[index];
    for (const int64_t operand : step.operands) {
      if (reducer[operand]) return reducer[operand];
    }
    if (step.reduction && !is_sum(step)) return index;
    reducer.push_back(step.reduction ? std::optional(index) : std::nullopt);
  }
  return std::nullopt;
}

// In the order that the largest operand has in memory. Outputs come first, since scattered writes
// cost more than scattered reads.
LoopNest loops_over(const FusedProblem& problem, const Operands& operands) {
  std::vector<Layout> all;
  const Layout* lead = operands.outputs.data();
  for (const Layouts* side : {&operands.inputs, &operands.outputs}) {
    for (const Layout& layout : *side) all.push_back(broadcast_layout(layout, problem.sizes));
  }
  for (const Layouts* side : {&operands.outputs, &operands.inputs}) {
    for (const Layout& layout : *side) {
      if (layout.count() > lead->count() && !layout.repeats_elements()) lead = &layout;
    }
  }
  const Ints order = axis_order(broadcast_layout(*lead, problem.sizes));
  for (const FusedStep& step : problem.steps) {
    Ints sizes = problem.sizes;
    for (const int64_t axis : step.axes) sizes[axis] = 1;
    all.push_back(broadcast_layout(dense_layout(step.dtype, sizes, order), problem.sizes));
  }
  return {all, order};
}

class Tiler {
 public:
  Tiler(const FusedProblem& problem, const Operands& operands)
      : problem_(problem),
        operand_count_(operands.inputs.size() + operands.outputs.size()),
        item_(static_cast<int64_t>(item_size(problem.compute))),
        row_step_(find_row_reduction(problem, operands.inputs.size())) {
    const LoopNest nest = loops_over(problem, operands);
    for (const LoopAxis& axis : nest.axes())
      loops_.insert(loops_.begin(), {.size = axis.size, .strides = axis.strides});
    total_ = nest.iterations();
  }

  std::optional<FusedTiling> run() {
    if (loops_.empty()) return std::nullopt;
    if (loops_.size() == 1) loops_.push_back({.strides = Ints(loops_[0].strides.size(), 0)});
    if (!row_step_) row_step_ = choose_row_sum();
    if (row_step_ && row_length(*row_step_) == 1) return std::nullopt;
    choose_tile_loops();
    if (!choose_chunks()) return std::nullopt;

    FusedTiling tiling{.loops = loops_};
    for (size_t index = 0; index < loops_.size(); ++index) {
      const Loop& loop = loops_[index];
      if (loop.size > 1) tiling.all |= LoopSet{1} << index;
      if (is_reduced(loop)) tiling.reduced |= LoopSet{1} << index;
      (is_reduced(loop) ? tiling.tiles_per_block : tiling.blocks) *=
          ceil_div(loop.size, loop.chunk);
    }
    for (size_t step = 0; step < problem_.steps.size(); ++step)
      tiling.kept.push_back(tiling.loops_of(operand_count_ + step));
    return choose_tasks(tiling) ? std::optional(tiling) : std::nullopt;
  }

 private:
  using Loop = FusedTiling::Loop;

  bool reduces(size_t step, const Loop& loop) const {
    return loop.size > 1 && loop.strides[operand_count_ + step] == 0;
  }
  bool is_reduced(const Loop& loop) const { return row_step_ && reduces(*row_step_, loop); }
  int64_t row_length(size_t step) const {
    int64_t length = 1;
    for (const Loop& loop : loops_) length *= reduces(step, loop) ? loop.size : 1;
    return length;
  }

  // The sum with the most results is best done by rows, which needs no partial sums, unless that
  // takes the loops far from their order in memory.
  std::optional<size_t> choose_row_sum() const {
    std::optional<size_t> best;
    for (size_t step = 0; step < problem_.steps.size(); ++step) {
      const int64_t length = row_length(step);
      const int64_t limit = reduces(step, loops_[0]) ? kTaskElements : kTermsPerPartial;
      if (length > 1 && length <= limit && (!best || length < row_length(*best))) best = step;
    }
    return best;
  }

  bool is_transposed_along(const Loop& rows) const {
    for (size_t i = 0; i < operand_count_; ++i) {
      if (is_transposed({nullptr, rows.strides[i], loops_[0].strides[i]})) return true;
    }
    return false;
  }

  // Moves the best loop for a tile's rows into the second place. If there are rows to reduce, a
  // tile must hold some of one.
  void choose_tile_loops() {
    const auto merit = [&](const Loop& rows) {
      return std::tuple(is_reduced(loops_[0]) || is_reduced(rows),
                        std::min(rows.size * loops_[0].size, kSmallTile),
                        is_transposed_along(rows));
    };
    const auto best = std::ranges::max_element(loops_.begin() + 1, loops_.end(), {}, merit);
    std::rotate(loops_.begin() + 1, best, best + 1);
    if (loops_[0].size < kShortRow && loops_[1].size > loops_[0].size)
      std::swap(loops_[0], loops_[1]);
  }

  bool choose_chunks() {
    Loop& columns = loops_[0];
    Loop& rows = loops_[1];
    if (columns.size * rows.size < std::min(kSmallTile, total_ / kSmallTile)) return false;
    const int64_t capacity = kTileBytes / item_;
    const int64_t length = row_step_ ? row_length(*row_step_) : 1;
    if (!is_reduced(columns) && length > kMaxSumChain) return false;
    int64_t width =
        piece_shape(rows.size, columns.size, capacity, is_transposed_along(rows)).columns;
    if (row_step_ && !is_reduced(columns) && std::abs(rows.strides[0]) != 1)
      width = std::min(width, std::max(kTaskElements / length, kMinRunBytes / item_));
    // Equal chunks, of whole strips. A row that is only a little too long stays in one.
    const int64_t chunks = std::max<int64_t>((columns.size + width / 2) / width, 1);
    columns.chunk = std::min(columns.size, round_up(ceil_div(columns.size, chunks),
                                                    std::min(width, kStripBytes / item_)));
    const int64_t height = std::max<int64_t>(capacity / columns.chunk, 1);
    rows.chunk = std::min(rows.size, height < kVectorRows ? height : round_up(height, kVectorRows));
    return length * (is_reduced(columns) ? 1 : columns.chunk) *
               (is_reduced(rows) ? 1 : rows.chunk) <=
           kMaxBlockElements;
  }

  bool choose_tasks(FusedTiling& tiling) const {
    int64_t partials = 0;
    for (size_t step = 0; step < problem_.steps.size(); ++step) {
      if (problem_.steps[step].reduction && !tiling.is_over_rows(step))
        partials = std::max(partials, tiling.elements_in(tiling.kept[step]));
    }
    const int64_t elements =
        std::max(2 * kTaskElements, std::clamp(total_ / kMinTasks, partials * kTermsPerPartial / 8,
                                               partials * kTermsPerPartial));
    tiling.blocks_per_task = ceil_div(elements, ceil_div(total_, tiling.blocks));
    tiling.tasks = ceil_div(tiling.blocks, tiling.blocks_per_task);
    return tiling.tasks >= kMinTasks / 2 || elements <= kMaxBlockElements;
  }

  const FusedProblem& problem_;
  size_t operand_count_;
  int64_t item_;
  std::optional<size_t> row_step_;  // a reduction over the rows
  std::vector<Loop> loops_;
  int64_t total_;
};

}  // namespace

std::optional<FusedTiling> FusedTiling::of(const FusedProblem& problem, const Operands& operands) {
  return Tiler(problem, operands).run();
}

LoopSet FusedTiling::loops_of(size_t operand) const {
  LoopSet set = 0;
  for (size_t index = 0; index < loops.size(); ++index) {
    if (loops[index].strides[operand] != 0) set |= LoopSet{1} << index;
  }
  return set;
}

int64_t FusedTiling::elements_in(LoopSet set) const {
  int64_t count = 1;
  for (size_t index = 0; index < loops.size(); ++index) {
    if ((set >> index & 1) != 0) count *= loops[index].size;
  }
  return count;
}

}  // namespace upslope::cpu
