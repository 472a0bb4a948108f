#include "kernels/cpu/elementwise/elementwise.h"

#include <algorithm>
#include <cstdlib>

#include "core/dtype.h"
#include "core/threads.h"

namespace upslope::cpu {
namespace {

// With its inputs and output, a tile of this many elements stays in the first-level cache.
constexpr int64_t kTileElements = 1024;
// A transposed operand is read in squares, so that each cache line that is fetched gets used up.
constexpr int64_t kTransposeSide = 32;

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

}  // namespace

ElementwiseKernel::ElementwiseKernel(ProgramPtr program, DType compute,
                                     std::span<const Layout> inputs, const Layout& output)
    : program_(std::move(program)),
      dtypes_(dtypes_of(inputs)),
      evaluator_(*program_, compute, dtypes_, output.dtype),
      outer_(loops_over(inputs, output)),
      columns_(outer_.take_innermost()) {
  dtypes_.push_back(output.dtype);
  const std::optional<int64_t> transposed = find_transposed(outer_, columns_);
  rows_ = transposed ? outer_.take(*transposed) : outer_.take_innermost();
  if (output.count() == 0) return;

  const int64_t capacity = std::min(kTileElements, evaluator_.capacity());
  const int64_t widest =
      transposed ? std::max<int64_t>(capacity / std::min(rows_.size, kTransposeSide), 1) : capacity;
  tile_columns_ = std::min(columns_.size, widest);
  tile_rows_ = std::min(rows_.size, capacity / tile_columns_);
}

void ElementwiseKernel::run(std::span<const Address> inputs, Address output) const {
  const int64_t across = ceil_div(columns_.size, tile_columns_);
  const int64_t down = ceil_div(rows_.size, tile_rows_);
  const int64_t tile_count = outer_.iterations() * down * across;
  const int64_t tiles_per_task = ceil_div(kTaskElements, tile_rows_ * tile_columns_);

  parallel_for(ceil_div(tile_count, tiles_per_task), [&](int64_t task, int) {
    Registers registers;
    Tiles tiles(dtypes_.size());
    Ints offsets(dtypes_.size());
    const int64_t first = task * tiles_per_task;
    int64_t column = first % across * tile_columns_;
    int64_t row = first / across % down * tile_rows_;
    int64_t iteration = first / across / down;
    for (int64_t left = std::min(tiles_per_task, tile_count - first); left > 0; --left) {
      std::ranges::fill(offsets, 0);
      outer_.add_offsets(iteration, offsets.data());
      for (size_t i = 0; i < tiles.size(); ++i) {
        const Address start = (i + 1 < tiles.size() ? inputs[i] : output) +
                              offsets[i] * static_cast<int64_t>(item_size(dtypes_[i]));
        tiles[i] =
            Tile{start.host(), rows_.strides[i], columns_.strides[i]}.from(row, column, dtypes_[i]);
      }
      evaluator_.run(tiles.data(), tiles.back(), std::min(tile_rows_, rows_.size - row),
                     std::min(tile_columns_, columns_.size - column), registers);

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
