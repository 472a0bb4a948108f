#pragma once

#include <span>

#include "core/layout.h"
#include "kernels/cpu/movement/tile_copy.h"
#include "kernels/program.h"
#include "upslope/small_vector.h"

namespace upslope::cpu {

struct ScalarLoops;

using Tiles = SmallVector<Tile, 6>;
using DTypes = SmallVector<DType, 8>;

inline DTypes dtypes_of(std::span<const Layout> layouts) {
  DTypes dtypes;
  for (const Layout& layout : layouts) dtypes.push_back(layout.dtype);
  return dtypes;
}

// A program's intermediate values. It lives on a task's stack, and fits in the first-level cache.
struct Registers {
  Registers() {}  // NOLINT(modernize-use-equals-default): must stay uninitialised
  alignas(64) std::byte bytes[32 * 1024];
};

// Runs a program over one tile at a time, with one vector loop for each operation. Elementwise
// kernels, the loads of reductions and the epilogues of GEMMs are all built on it.
class Evaluator {
 public:
  // The program must outlive the evaluator. `compute` is a compute type, or a narrow one (see
  // narrowing.h).
  Evaluator(const Program& program, DType compute, const DTypes& inputs, DType output);

  // The most elements that `evaluate` takes.
  int64_t capacity() const { return register_bytes_ / static_cast<int64_t>(item_size(compute_)); }

  // Returns the results in the compute type, with a column stride of 1.
  Tile evaluate(const Tile* inputs, int64_t rows, int64_t columns, Registers& registers) const;

  // Stores the results in `out`, which may be the very elements of an input. The tile may have any
  // size.
  void run(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns,
           Registers& registers) const;
  // The same, with registers of its own.
  void run_in_pieces(const Tiles& inputs, const Tile& out, int64_t rows, int64_t columns) const;

 private:
  friend class Schedule;

  bool is_small(int64_t rows, int64_t columns) const;
  void run_small(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns,
                 Registers& registers) const;

  const Program* program_;
  const ScalarLoops* loops_;
  DType compute_;
  DType output_;
  DTypes inputs_;
  int64_t register_bytes_;
  SmallVector<TileCopy, 6> loads_;
  TileCopy load_constant_;
  TileCopy store_;
  TileCopy direct_copy_ = nullptr;  // set if the whole program is one conversion
};

}  // namespace upslope::cpu
