// A fused problem as one list of operations on tiles. Each covers only the loops along which its
// result varies, so what is the same for a whole row is computed once for it.
#pragma once

#include "kernels/cpu/fused/tiling.h"

namespace upslope::cpu {

struct TileValue {
  // A value that only its own pass reads needs no more room than a strip.
  enum class Home : uint8_t { scratch, strip, operand, partial_sums };

  LoopSet varies = 0;
  DType dtype = DType::float32;
  Home home = Home::scratch;
  size_t index = 0;  // of the input, the output after the inputs, or the step that is a sum
};

// Stage 0 is the same for the whole problem. After it, odd stages run once for each block, and even
// ones once for each of its tiles.
constexpr bool is_sweep(int stage) { return stage > 0 && stage % 2 == 0; }

struct TileOperation {
  enum class Kind : uint8_t {
    apply,       // ScalarOp::input gives its operand as it is
    accumulate,  // adds its operand to its result, along the loops that the result lacks
    constant,
    copy,    // converts and rearranges
    reduce,  // a row, by something other than a sum
  };

  Kind kind = Kind::apply;
  int stage = 0;
  LoopSet covers = 0;
  SmallVector<int, 3> operands;
  SmallVector<int, 2> results;
  ScalarOp op = ScalarOp::input;
  std::optional<DType> rounds_to;  // a 16-bit float, for a ScalarOp::input
  Reduction reduction = Reduction::sum;
  double constant = 0;
  // One pass over a tile is one StripPass, or else a single operation.
  int pass = 0;

  bool runs_on_strips() const { return kind == Kind::apply || kind == Kind::accumulate; }
};

struct TileCode {
  std::vector<TileValue> values;
  std::vector<TileOperation> operations;
};

// Outputs that are sums over other axes than the rows' are left as each task's partial sums.
TileCode lower(const FusedProblem& problem, const Operands& operands, const FusedTiling& tiling);

}  // namespace upslope::cpu
