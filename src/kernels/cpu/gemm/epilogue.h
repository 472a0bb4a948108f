#pragma once

#include <optional>

#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/cpu/movement/staging.h"

namespace upslope::cpu {

// With a column for each position along the last of `order`, if strides can express that.
std::optional<Tile> as_matrix(const Layout& layout, const Ints& order);

// What happens to a product's output, seen as a matrix with a row for each pixel and a column for
// each channel. A bias, a residual and a clamp are applied in registers; any other program runs
// over each finished block while it is still in the cache.
class Epilogue {
 public:
  // `order` arranges the output's axes with the channels last. With a program, inputs from the
  // third on are the bias and the program's own. Operands that are no such matrix are staged.
  Epilogue(ProgramPtr program, const Operands& operands, const Ints& order, DType compute,
           Staging& staging);

  // For the block that starts at (row, column). Sums may be built up in several passes.
  TileOutput tile_output(const Launch& launch, int64_t row, int64_t column, bool is_first_pass,
                         bool is_last_pass) const;
  // To be called on each block after its last pass.
  void finish(const Launch& launch, int64_t row, int64_t column, int64_t rows,
              int64_t columns) const;

 private:
  static constexpr size_t kBiasInput = 2;

  bool fits_in_registers();
  Tile tile_of(const Launch& launch, size_t operand, int64_t row, int64_t column) const;

  ProgramPtr program_;
  // The program's inputs; the first is the output itself. Their addresses come with the launch.
  Tiles tiles_;
  DTypes dtypes_;
  size_t residual_ = 0;  // which of them, or 0 for none
  TileOutput clamp_;
  std::optional<Evaluator> evaluator_;
};

}  // namespace upslope::cpu
