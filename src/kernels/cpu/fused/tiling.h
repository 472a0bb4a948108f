// How a fused kernel is cut up. Each operation runs on a tile, which is a chunk of the two
// innermost loops. A block is some whole rows of the problem. It is swept tile by tile, and again
// after each reduction that later steps wait for. Most blocks are a single tile. A task is a run of
// blocks. All of this follows from the layouts alone, so results do not depend on the number of
// threads.
#pragma once

#include <optional>
#include <vector>

#include "kernels/fused_problem.h"
#include "kernels/kernel.h"

namespace upslope::cpu {

// A bit for each loop.
using LoopSet = uint64_t;
inline constexpr LoopSet kColumns = 1;
inline constexpr LoopSet kRows = 2;
inline constexpr LoopSet kTileLoops = kColumns | kRows;

// The most of a value that a pass of several steps works on at once.
inline constexpr int64_t kStripBytes = 1024;

struct FusedTiling {
  struct Loop {
    int64_t size = 1;
    int64_t chunk = 1;
    Ints strides;  // of the inputs, the outputs, and then each step's result if it is a reduction
  };

  // Nothing if no tiling would be fast.
  static std::optional<FusedTiling> of(const FusedProblem& problem, const Operands& operands);

  // The columns of a tile, its rows, and then the others from the inside out.
  std::vector<Loop> loops;
  LoopSet all = 0;      // those of more than one iteration
  LoopSet reduced = 0;  // those within a row
  int64_t blocks = 1;
  int64_t tiles_per_block = 1;
  int64_t blocks_per_task = 1;
  int64_t tasks = 1;
  // For each step: the loops along which its result varies, if it is a reduction.
  std::vector<LoopSet> kept;

  const Loop& columns() const { return loops[0]; }
  const Loop& rows() const { return loops[1]; }
  LoopSet loops_of(size_t operand) const;
  int64_t elements_in(LoopSet set) const;
  // A reduction that is not over rows is a sum, to which each task adds a part.
  bool is_over_rows(size_t step) const { return reduced != 0 && kept[step] == (all & ~reduced); }
};

}  // namespace upslope::cpu
