// How a reduction is cut up. Outputs are reduced a block at a time. A block's elements come in
// steps, whose partial results are merged pairwise, which keeps long sums accurate. Where blocks
// are too few to share out, runs of steps become tasks of their own, called pieces. All of this
// follows from the layouts alone, so the result does not depend on the number of threads.
#pragma once

#include "kernels/loop_nest.h"

namespace upslope::cpu {

struct ReduceTiling {
  static constexpr int64_t kMaxBlockOutputs = 512;
  static constexpr int64_t kMaxStepsPerPiece = 256;

  struct Limits {
    int64_t tile_elements;
    int64_t block_outputs;
    int64_t item_bytes;
    bool keeps_order;  // the elements of each output must be met in their order
  };

  // The operands are the inputs and then the outputs, all with the sizes of the whole problem.
  // `lead` is the one whose order in memory the loops follow.
  ReduceTiling(std::span<const Layout> operands, size_t lead, const Ints& axes,
               const Limits& limits);

  LoopNest outer_kept;
  LoopNest outer_reduced;
  LoopAxis kept;
  LoopAxis layers;  // a second kept loop, which fills a block that `kept` alone would leave small
  LoopAxis reduced;

  bool by_rows = false;  // whether vectors lie along the reduced loop, or along the kept one
  int64_t fold = 1;      // how many rows of a tile of columns are read as one
  int64_t step_length = 1;
  int64_t rows_per_tile = 1;
  int64_t block_outputs = 1;  // in one layer
  int64_t block_layers = 1;

  int64_t blocks_per_row = 0;
  int64_t blocks_per_stack = 0;  // along `layers`
  int64_t blocks = 0;
  int64_t steps_per_row = 0;
  int64_t steps = 0;
  int64_t steps_per_piece = 1;
  int64_t pieces = 1;
  int64_t pieces_per_task = 1;

  // How many elements make one output.
  int64_t count() const { return outer_reduced.iterations() * reduced.size; }

 private:
  bool choose_folding(size_t lead, const Limits& limits);
  void choose_tiles(size_t lead, const Limits& limits);
  void choose_tasks();
};

// Takes the innermost loop out of the nest; or the longest, if that one has only a few iterations.
LoopAxis take_long_loop(LoopNest& nest);

// The loops over the axes that are among the sorted `axes`, or else over those that are not, in the
// order that they have in the memory of operand `lead`.
LoopNest loops_in_memory_order(std::span<const Layout> operands, size_t lead, const Ints& axes,
                               bool is_inside);

}  // namespace upslope::cpu
