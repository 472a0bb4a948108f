// The epilogue: what turns a GEMM's accumulators into its output. That is a bias, dequantization if
// the GEMM is quantized, and an elementwise Program that the compiler fused on.
//
// A program that comes to an AffineForm, such as a residual and a ReLU, costs no pass of its own.
// The float microkernels apply it in registers, and the dequantization loop does so as it converts.
// Any other program is run by an Evaluator, over finished rows that are still in the cache.
//
// The output is seen as a matrix: for a convolution, a row for each pixel and a column for each
// channel. So are the program's inputs.
#pragma once

#include <optional>

#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/gemm/affine_form.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/quantized_loops.h"
#include "kernels/cpu/movement/staging.h"

namespace upslope::cpu {

// Where an epilogue's operands lie during one run.
struct EpilogueOperands {
  // [0] is the output, C. [i] is the program's input i; its input 0 is the GEMM's result, which
  // needs no entry. Each is a view of a whole matrix, and not a microkernel's tile.
  Tiles matrices;
  const std::byte* bias = nullptr;  // may be null

  // Only for a quantized GEMM; see QuantizedInput.
  const float* weight_scales = nullptr;
  const int32_t* weight_sums = nullptr;
  const float* input_scales = nullptr;
  uint8_t zero_point = 0;
  const int32_t* row_sums = nullptr;
};

// An epilogue, prepared for fixed types and strides.
class Epilogue {
 public:
  // For a kernel with the operands that problems.h describes. With a null program there is no bias
  // either. `order` lists the output's axes with the channels last. An operand whose strides do not
  // make a matrix in that order is copied, through `staging`.
  Epilogue(ProgramPtr program, const TiledProblem& problem, const Operands& operands,
           const Ints& order, Staging& staging);
  // For a float GEMM within another kernel, which fills EpilogueOperands itself. Of `matrices`,
  // only the column strides are used.
  Epilogue(ProgramPtr program, Tiles matrices, DTypes dtypes);

  bool is_quantized() const { return dequantize_ != nullptr; }

  // For weights with a zero point for each column. The launch then has one more input, after the
  // program's: the sum of each row of x, as [group, m] (quantized.h).
  void subtract_zero_points(const Ints& zero_points, const TiledProblem& problem);
  // Makes the output, which is int32, the exact sums rather than the program's result.
  void keep_sums();

  // Finds the operands among the launch's. Only for an epilogue that was made from Operands.
  EpilogueOperands bind(const Launch& launch) const;

 private:
  friend class BlockWriter;

  void match_program(std::optional<DType> quantized_input);
  bool fits_in_registers(const AffineForm& form) const;
  bool fits_dequantization(const AffineForm& form, DType quantized_input) const;

  ProgramPtr program_;
  size_t first_program_input_ = 0;  // where the program's input 1 is among the kernel's
  Tiles matrices_;                  // without addresses
  DTypes dtypes_;
  AffineForm form_{.gain = 1};          // the program; or the identity, if there is an evaluator
  std::optional<Evaluator> evaluator_;  // for a program with no form that fits
  Dequantizer dequantize_ = nullptr;
  bool has_row_scales_ = false;
  bool has_zero_point_ = false;
  std::vector<int32_t> weight_zero_points_;
  int64_t group_rows_ = 0;
  int64_t group_columns_ = 1;
};

// Applies an epilogue to one block of the output, on one thread. Send the microkernels' results to
// `tile_output`, and call `finish` on rows that have had their last K block. Rows and columns
// count from the block's corner.
class BlockWriter {
 public:
  // A quantized GEMM's accumulators go to a buffer of this many rows of kBlockColumns, so it must
  // finish one such band before it starts the next. Every mr divides it.
  static constexpr int64_t kBandRows = 24;

  // The block starts at (row, column). `input_shift` is that of the MicrokernelSet.
  BlockWriter(const Epilogue& epilogue, const EpilogueOperands& operands, int64_t row,
              int64_t column, int64_t columns, int32_t input_shift = 0);
  BlockWriter(const BlockWriter&) = delete;
  BlockWriter& operator=(const BlockWriter&) = delete;

  // For the tiles from (row, column) down. In a quantized GEMM, `row` is the first of a band. The
  // first K block adds the bias, and later ones the partial sums. The last one also adds the
  // residual and clamps. A quantized GEMM leaves all but the partial sums to `finish`.
  TileOutput tile_output(int64_t row, int64_t column, int64_t columns, bool is_first_k_block = true,
                         bool is_last_k_block = true) const {
    TileOutput to = corner_;
    to.columns = columns;
    to.out += (epilogue_.is_quantized() ? 0 : row * to.out_stride) + column * accumulator_bytes_;
    if (!is_first_k_block) {
      to.base = to.out;
      to.base_stride = to.out_stride;
    } else if (to.base != nullptr) {
      to.base += column * accumulator_bytes_;
    }
    if (!is_last_k_block) {
      to.residual = nullptr;
      to.residual_stride = 0;
      to.clamps = false;
    } else if (to.residual != nullptr) {
      to.residual += row * to.residual_stride + column * residual_bytes_;
    }
    return to;
  }

  void finish(int64_t row, int64_t rows) { finish(row, rows, band_); }
  // For a quantized GEMM that has its own buffer of accumulators, with any number of rows.
  void finish(int64_t row, int64_t rows, std::byte* band) {
    if (epilogue_.is_quantized()) dequantize(row, rows, band);
    if (epilogue_.evaluator_) evaluate(row, rows, band);
  }

 private:
  Tile matrix_at(size_t index, int64_t row) const;
  void fill_column_factors(int32_t input_shift);
  void dequantize(int64_t row, int64_t rows, std::byte* band);
  void evaluate(int64_t row, int64_t rows, std::byte* band);

  const Epilogue& epilogue_;
  const EpilogueOperands& operands_;
  int64_t row_;
  int64_t column_;
  int64_t columns_;
  int64_t accumulator_bytes_;
  int64_t residual_bytes_ = 0;  // of one element
  TileOutput corner_;           // for the block's first tile, if K is one block

  // Only a quantized GEMM initializes these.
  ColumnFactors factors_;
  const int32_t* row_sums_ = nullptr;  // from the block's first row
  alignas(kAlignment) std::byte band_[kBandRows * kBlockColumns * kWordBytes];
};

}  // namespace upslope::cpu
