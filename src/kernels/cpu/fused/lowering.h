// A fused problem as one list of operations on tiles. Each covers only the loops along which its
// result varies, so what is the same for a whole row is computed once for it.
#pragma once

#include "kernels/cpu/elementwise/scalar_loops.h"
#include "kernels/cpu/fused/tiling.h"

namespace upslope::cpu {

struct TileValue {
  enum class Home : uint8_t { scratch, operand, partial_sums };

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
    constant,
    copy,  // converts, broadcasts and rearranges
    loop,
    reduce_tile,
    reduce_row,  // its result is complete in the next stage
  };

  Kind kind = Kind::loop;
  int stage = 0;
  LoopSet covers = 0;
  SmallVector<int, 5> operands;  // a sum of two is the sum of their products
  SmallVector<int, 2> results;
  ScalarOp op = ScalarOp::constant;
  ScalarLoop loop = nullptr;
  Reduction reduction = Reduction::sum;
  double constant = 0;
};

struct TileCode {
  std::vector<TileValue> values;
  std::vector<TileOperation> operations;  // in the order of their stages
};

// Outputs that are sums over other axes than the rows' are left as each task's partial sums.
TileCode lower(const FusedProblem& problem, const Operands& operands, const FusedTiling& tiling);

// Makes fewer passes over each tile, by moving operations into those that read their results.
void combine_operations(TileCode& code, const FusedTiling& tiling, DType compute);

}  // namespace upslope::cpu
