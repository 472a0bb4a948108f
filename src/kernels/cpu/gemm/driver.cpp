#include "kernels/cpu/gemm/driver.h"

#include <algorithm>

namespace upslope::cpu {
namespace {

// There are three ways to prefetch weights. In each, the microkernel does it, a little for each k.

// With one band, each strip is used once, so the next strip is prefetched during this one.
WeightStrip strip_after(const GemmBlock& block, const WeightSource& weights, int64_t k_index,
                        int64_t column) {
  const int64_t nr = block.kernels.nr;
  column += nr;
  if (column >= block.n) {
    column = 0;
    ++k_index;
  }
  if (k_index < block.k_blocks.count()) {
    return weights.locate(block.k_blocks.at(k_index), block.weight_column + column,
                          std::min(nr, block.n - column));
  }
  WeightStrip next = block.next_weights;
  next.panels = std::min(next.panels, ceil_div(nr, kPanelWidth));
  return next;
}

// Runs all of a strip's tiles while prefetching `next`. A microkernel prefetches one sequential
// stream, so the tiles are divided among `next`'s panels, and each run of them covers one panel.
void run_prefetching(const TileColumn& tiles, int64_t nr, WeightStrip next, TileInput& input,
                     TileOutput& output) {
  if (next.data == input.weights.data) next.panels = 0;
  const int64_t tiles_per_panel = std::max<int64_t>(tiles.count() / ceil_div(nr, kPanelWidth), 1);
  for (int64_t tile = 0, panel = 0; tile < tiles.count(); ++panel) {
    const bool prefetches = panel < next.panels;
    const bool is_last_run = !prefetches || tile + 2 * tiles_per_panel > tiles.count();
    const int64_t end = is_last_run ? tiles.count() : tile + tiles_per_panel;
    input.prefetch = prefetches ? next.data + panel * next.panel_stride : input.weights.data;
    input.prefetch_step = prefetches ? ceil_div(next.k_stride, tiles_per_panel) : 0;
    tiles.run(tile, end, input, output);
    tile = end;
  }
}

// With several bands, each one uses all of the block's strips again. So all of the next block's
// weights are prefetched, at one even pace over this block. Returns TileInput::prefetch_step.
int64_t block_prefetch_step(const GemmBlock& block, const WeightSource& weights, int64_t tiles) {
  const WeightStrip& next = block.next_weights;
  if (next.data == weights.locate(block.k_blocks.at(0), block.weight_column, block.n).data)
    return 0;
  return ceil_div(next.panels * next.k_stride, tiles * ceil_div(block.n, block.kernels.nr));
}

// Operands that are read in place have a cache line for each k, too far from the last for the CPU's
// own prefetcher. These are the next strip, and if the input is transposed, its next K block.
SmallVector<UpcomingRows, 2> rows_after(const GemmBlock& block, const WeightSource& weights,
                                        int64_t k_index, int64_t column) {
  const int64_t item = block.in_place_item_bytes;
  SmallVector<UpcomingRows, 2> rows;
  if (const WeightStrip next = strip_after(block, weights, k_index, column); next.data != nullptr)
    rows.push_back({next.data, next.k_stride, block.kernels.nr * item});
  const int64_t stride = block.input_k_stride;
  if (stride >= kAlignment && column == 0 && k_index + 1 < block.k_blocks.count())
    rows.push_back(
        {block.rows[0] + block.k_blocks.at(k_index + 1).k * stride, stride, block.m * item});
  return rows;
}

// Runs all of a strip's tiles, each of which prefetches one column of cache lines.
void run_prefetching(const TileColumn& tiles, std::span<const UpcomingRows> upcoming,
                     TileInput& input, TileOutput& output) {
  int64_t tile = 0;
  for (const auto& [data, stride, length] : upcoming) {
    input.prefetch_step = stride;
    for (int64_t done = 0; done < length && tile < tiles.count(); done += kAlignment, ++tile) {
      input.prefetch = data + done;
      tiles.run(tile, tile + 1, input, output);
    }
  }
  input.prefetch = input.weights.data;
  input.prefetch_step = 0;
  tiles.run(tile, tiles.count(), input, output);
}

}  // namespace

KBlocks::KBlocks(int64_t taps, int64_t k, int64_t kc) : taps_(taps), k_(k), kc_(kc) {
  if (k > kc) {
    blocks_per_tap_ = ceil_div(k, kc);
    count_ = taps * blocks_per_tap_;
  } else if (taps > 1) {
    count_ = ceil_div(taps, kc / std::max<int64_t>(k, 1));
  }
}

KBlock KBlocks::at(int64_t index) const {
  if (count_ == 1) return {.tap = 0, .taps = taps_, .k = 0, .kc = k_};
  if (blocks_per_tap_ > 1) {
    const int64_t tap = index < blocks_per_tap_ ? 0 : index / blocks_per_tap_;
    const int64_t k = (index - tap * blocks_per_tap_) * kc_;
    return {.tap = tap, .taps = 1, .k = k, .kc = std::min(kc_, k_ - k)};
  }
  const int64_t tap = even_start(taps_, count_, index);
  return {.tap = tap, .taps = even_start(taps_, count_, index + 1) - tap, .k = 0, .kc = k_};
}

void multiply_block(const GemmBlock& block, WeightSource& weights, const Epilogue& epilogue,
                    const EpilogueOperands& operands) {
  const MicrokernelSet& kernels = block.kernels;
  const TileColumn tiles(kernels, block.m);
  BlockWriter writer(epilogue, operands, block.out_row, block.out_column, block.n,
                     kernels.input_shift);
  const bool has_bands = epilogue.is_quantized();
  const int64_t band_tiles = has_bands ? BlockWriter::kBandRows / kernels.mr : tiles.count();
  const bool prefetches = block.next_weights.data != nullptr;

  TileInput input;  // GCC clears a braced one with `rep stos`, which takes as long as a small tile
  input.table_stride = block.m;
  input.input_k_stride = block.input_k_stride;
  if (prefetches && has_bands) {
    input.prefetch = block.next_weights.data;
    input.prefetch_step = block_prefetch_step(block, weights, tiles.count());
  }
  for (int64_t first_tile = 0; first_tile < tiles.count(); first_tile += band_tiles) {
    const int64_t end_tile = std::min(first_tile + band_tiles, tiles.count());
    const int64_t row = tiles.first_row(first_tile);

    for (int64_t k_index = 0; k_index < block.k_blocks.count(); ++k_index) {
      const KBlock k_block = block.k_blocks.at(k_index);
      const bool is_last = k_index + 1 == block.k_blocks.count();
      input.taps = k_block.taps;
      input.kc = k_block.kc;

      for (int64_t column = 0; column < block.n; column += kernels.nr) {
        const int64_t columns = std::min(kernels.nr, block.n - column);
        const int64_t weight_column = block.weight_column + column;
        input.weights = weights.load(k_block, weight_column, columns, end_tile - first_tile);
        input.rows = block.rows + k_block.tap * block.m + row;
        input.row_offset =
            k_block.k * block.input_k_stride + weight_column * block.input_column_stride;
        TileOutput output = writer.tile_output(row, column, columns, k_index == 0, is_last);

        if (block.in_place_item_bytes != 0) {
          run_prefetching(tiles, rows_after(block, weights, k_index, column), input, output);
        } else if (!block.upcoming.empty() && column == 0) {
          run_prefetching(tiles, block.upcoming, input, output);
        } else if (prefetches && !has_bands) {
          run_prefetching(tiles, kernels.nr, strip_after(block, weights, k_index, column), input,
                          output);
        } else {
          // The microkernel always prefetches, so give it an address that is already cached.
          if (!prefetches) input.prefetch = input.weights.data;
          tiles.run(first_tile, end_tile, input, output);
        }
      }
    }
    writer.finish(row, tiles.first_row(end_tile) - row);
  }
}

}  // namespace upslope::cpu
