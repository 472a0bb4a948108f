#include "kernels/cpu/elementwise/elementwise.h"

#include <algorithm>
#include <cstdlib>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/elementwise/narrowing.h"
#include "kernels/cpu/elementwise/schedule.h"

namespace upslope::cpu {
namespace {

// A task takes about 100 ns to set up, so tasks grow once there are enough to share out.
constexpr int64_t kEnoughTasks = 32;
constexpr int64_t kMaxTaskElements = 8 * kTaskElements;
// A tile with fewer elements costs more to start than to run.
constexpr int64_t kSmallTile = 64;
// With fewer elements, finding a narrow type would take longer than it saves.
constexpr int64_t kMinNarrowedElements = 1024;
constexpr size_t kMaxOneTileInputs = 16;

LoopNest loops_over(std::span<const Layout> inputs, const Layout& output) {
  SmallVector<Layout, 4> operands;
  for (const Layout& input : inputs) operands.push_back(broadcast_layout(input, output.sizes));
  operands.push_back(output);
  return {operands, axis_order(output)};
}

// The outer loop along which some operand is contiguous although it is not along `columns`.
std::optional<int64_t> find_transposed(const LoopNest& outer, const LoopAxis& columns) {
  for (size_t operand = 0; operand < columns.strides.size(); ++operand) {
    if (std::abs(columns.strides[operand]) <= 1) continue;
    for (size_t position = 0; position < outer.axes().size(); ++position) {
      if (outer.axes()[position].strides[operand] == 1) return position;
    }
  }
  return std::nullopt;
}

// Takes the loop that is to give a tile its rows.
LoopAxis take_rows(LoopNest& outer, const LoopAxis& columns) {
  const auto& axes = outer.axes();
  if (axes.empty()) return outer.take_innermost();
  int64_t best = find_transposed(outer, columns).value_or(std::ssize(axes) - 1);
  // A longer loop makes a larger tile, unless its rows would evict each other from the cache.
  const auto shares_cache_sets = [](int64_t stride) { return stride != 0 && stride % 128 == 0; };
  for (int64_t position = std::ssize(axes) - 1; position >= 0; --position) {
    if (axes[best].size * columns.size >= kSmallTile) break;
    const LoopAxis& axis = axes[position];
    if (axis.size > axes[best].size &&
        (axis.size <= 8 || std::ranges::none_of(axis.strides, shares_cache_sets)))
      best = position;
  }
  return outer.take(best);
}

// A task on narrow elements has as many bytes as one on float32.
int64_t task_elements(int64_t total, const DTypes& dtypes, const LoopAxis& columns) {
  size_t widest = 1;
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (columns.strides[i] != 0) widest = std::max(widest, item_size(dtypes[i]));
  }
  const int64_t least = kTaskElements * std::max<int64_t>(sizeof(float) / widest, 1);
  return std::clamp(total / kEnoughTasks / least * least, least, kMaxTaskElements);
}

}  // namespace

ElementwiseKernel::ElementwiseKernel(ProgramPtr program, DType compute,
                                     std::span<const Layout> inputs, const Layout& output)
    : program_(std::move(program)),
      dtypes_(dtypes_of(inputs)),
      evaluator_(*program_, compute, dtypes_, output.dtype),
      quantized_(quantized_evaluator(*program_, compute, inputs, output)),
      outer_(loops_over(inputs, output)),
      columns_(outer_.take_innermost()) {
  dtypes_.push_back(output.dtype);
  rows_ = take_rows(outer_, columns_);
  const int64_t count = output.count();
  if (count == 0) return;

  bool has_transpose = false;
  for (size_t i = 0; i < dtypes_.size(); ++i)
    has_transpose |= is_transposed({nullptr, rows_.strides[i], columns_.strides[i]});
  const PieceShape tile = piece_shape(
      rows_.size, columns_.size,
      has_transpose ? kTaskElements : task_elements(count, dtypes_, columns_), has_transpose);
  tile_rows_ = tile.rows;
  tile_columns_ = tile.columns;
  is_one_tile_ =
      tile.rows * tile.columns == count && inputs.size() <= kMaxOneTileInputs && !quantized_;

  if (count >= kMinNarrowedElements && may_be_narrowed(*program_, compute, dtypes_)) {
    for (const Layout& input : inputs) is_scalar_.push_back(input.count() == 1);
  }
}

void ElementwiseKernel::run(std::span<const Address> inputs, Address output) const {
  if (is_one_tile_ && is_scalar_.empty()) return run_one_tile(inputs, output);
  if (is_scalar_.empty()) return run_tiles(evaluator_, inputs, output);
  SmallVector<std::optional<double>, 8> scalars(is_scalar_.size());
  for (size_t i = 0; i < scalars.size(); ++i) {
    if (!is_scalar_[i]) continue;
    const Tile value{reinterpret_cast<std::byte*>(&scalars[i].emplace()), 0, 0};
    tile_copy(dtypes_[i], DType::float64)({inputs[i].host(), 0, 0}, value, 1, 1);
  }
  const std::optional<Evaluator> narrow =
      narrow_evaluator(*program_, dtypes_, scalars, dtypes_.back());
  run_tiles(narrow ? *narrow : evaluator_, inputs, output);
}

// A step of a small model takes less time than sharing out its tiles would.
void ElementwiseKernel::run_one_tile(std::span<const Address> inputs, Address output) const {
  const auto tile_of = [&](size_t operand, const Address& start) {
    return Tile{start.host(), rows_.strides[operand], columns_.strides[operand]};
  };
  const size_t count = dtypes_.size() - 1;
  Tile tiles[kMaxOneTileInputs];
  for (size_t i = 0; i < count; ++i) tiles[i] = tile_of(i, inputs[i]);
  Registers registers;
  evaluator_.run(tiles, tile_of(count, output), tile_rows_, tile_columns_, registers);
}

void ElementwiseKernel::run_tiles(const Evaluator& evaluator, std::span<const Address> inputs,
                                  Address output) const {
  const int64_t across = ceil_div(columns_.size, tile_columns_);
  const int64_t down = ceil_div(rows_.size, tile_rows_);
  const int64_t tile_count = outer_.iterations() * down * across;
  const int64_t tile_elements = tile_rows_ * tile_columns_;
  const int64_t tiles_per_task = std::max<int64_t>(
      task_elements(tile_count * tile_elements, dtypes_, columns_) / tile_elements, 1);

  parallel_for(ceil_div(tile_count, tiles_per_task), [&](int64_t task, int) {
    Tiles tiles(dtypes_.size());
    Ints offsets(dtypes_.size());
    const int64_t first = task * tiles_per_task;
    int64_t column = first % across * tile_columns_;
    int64_t row = first / across % down * tile_rows_;
    int64_t iteration = first / across / down;
    const auto find_tiles = [&] {
      std::ranges::fill(offsets, 0);
      outer_.add_offsets(iteration, offsets.data());
      for (size_t i = 0; i < tiles.size(); ++i) {
        const Address start = (i + 1 < tiles.size() ? inputs[i] : output) +
                              offsets[i] * static_cast<int64_t>(item_size(dtypes_[i]));
        tiles[i] =
            Tile{start.host(), rows_.strides[i], columns_.strides[i]}.from(row, column, dtypes_[i]);
      }
    };
    find_tiles();
    Registers registers;
    std::optional<Schedule> schedule;
    if (!quantized_)
      schedule.emplace(evaluator, tiles.data(), tiles.back(), tile_rows_, tile_columns_, registers);
    for (int64_t left = std::min(tiles_per_task, tile_count - first); true; find_tiles()) {
      const int64_t rows = std::min(tile_rows_, rows_.size - row);
      const int64_t columns = std::min(tile_columns_, columns_.size - column);
      schedule ? schedule->run(tiles.data(), tiles.back(), rows, columns)
               : quantized_->run(tiles, tiles.back(), rows, columns);
      if (--left == 0) break;

      column += tile_columns_;
      if (column < columns_.size) continue;
      column = 0;
      row += tile_rows_;
      if (row < rows_.size) continue;
      row = 0;
      ++iteration;
    }
  });
}

ElementwiseKernel make_copy(const Layout& from, const Layout& to) {
  return {identity_program(), compute_type(from.dtype), {&from, 1}, to};
}

}  // namespace upslope::cpu
