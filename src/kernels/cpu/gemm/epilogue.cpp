#include "kernels/cpu/gemm/epilogue.h"

#include <cmath>

#include "kernels/problems.h"

namespace upslope::cpu {
namespace {

constexpr size_t kBiasInput = 2;
static_assert(kBiasInput == kQuantizedBias && kBiasInput == kBlockBias);

int64_t bytes_of(DType dtype) { return static_cast<int64_t>(item_size(dtype)); }

// Views the layout as a matrix whose columns are the axis order.back(), and whose rows are all the
// other axes. Null if those cannot be merged into one stride.
std::optional<Tile> as_matrix(const Layout& layout, const Ints& order) {
  const int64_t columns = layout.sizes[order.back()];
  const std::optional<Layout> matrix =
      reshaped_layout(permuted_layout(layout, order), {layout.count() / columns, columns});
  if (!matrix) return std::nullopt;
  return Tile{nullptr, matrix->strides[0], columns == 1 ? 1 : matrix->strides[1]};
}

}  // namespace

Epilogue::Epilogue(ProgramPtr program, const TiledProblem& problem, const Operands& operands,
                   const Ints& order, Staging& staging)
    : program_(std::move(program)) {
  const Layouts& inputs = operands.inputs;
  const Layout& output = operands.outputs[0];
  const auto dense = [&](DType dtype) { return dense_layout(dtype, output.sizes, order); };
  const Tile dense_matrix{nullptr, output.sizes[order.back()], 1};
  // Float microkernels read and write only their own type, whereas dequantization converts.
  const auto staged_type = [&](const Layout& operand) {
    return problem.is_quantized ? operand.dtype : problem.dtype;
  };

  const std::optional<Tile> out = as_matrix(output, order);
  const bool writes_in_place =
      out && out->column_stride == 1 && output.dtype == staged_type(output);
  if (!writes_in_place) staging.copy_output(0, output, dense(staged_type(output)));
  matrices_.push_back(writes_in_place ? *out : dense_matrix);
  dtypes_.push_back(staged_type(output));
  if (!program_) return;

  first_program_input_ = inputs.size() + 1 - program_->input_count();
  for (size_t index = kBiasInput; index < inputs.size(); ++index) {
    const Layout& input = inputs[index];
    if (index < first_program_input_) {
      staging.make_contiguous(index, input, index == kBiasInput ? staged_type(input) : input.dtype);
      continue;
    }
    const std::optional<Tile> matrix = as_matrix(broadcast_layout(input, output.sizes), order);
    if (!matrix) staging.copy_input(index, input, dense(staged_type(input)));
    matrices_.push_back(matrix.value_or(dense_matrix));
    dtypes_.push_back(matrix ? input.dtype : staged_type(input));
  }
  has_row_scales_ = problem.is_quantized && inputs[kQuantizedXScale].count() > 1;
  has_zero_point_ = problem.is_quantized && problem.dtype == DType::uint8;
  match_program(problem.is_quantized ? std::optional(problem.dtype) : std::nullopt);
}

Epilogue::Epilogue(ProgramPtr program, Tiles matrices, DTypes dtypes)
    : program_(std::move(program)), matrices_(std::move(matrices)), dtypes_(std::move(dtypes)) {
  if (program_) match_program(std::nullopt);
}

void Epilogue::match_program(std::optional<DType> quantized_input) {
  const std::optional<AffineForm> form = affine_form_of(*program_);
  if (form && matrices_[form->residual].column_stride == 1 &&
      (quantized_input ? fits_dequantization(*form, *quantized_input) : fits_in_registers(*form))) {
    form_ = *form;
  } else {
    DTypes inputs = dtypes_;
    if (quantized_input) inputs[0] = DType::float32;
    evaluator_.emplace(*program_, inputs[0], inputs, dtypes_[0]);
  }
  if (!quantized_input) return;
  const std::optional<DType> residual =
      form_.residual == 0 ? std::nullopt : std::optional(dtypes_[form_.residual]);
  dequantize_ = dequantizer(*quantized_input, residual, evaluator_ ? DType::float32 : dtypes_[0]);
}

void Epilogue::subtract_zero_points(const Ints& zero_points, const TiledProblem& problem) {
  weight_zero_points_.assign(zero_points.begin(), zero_points.end());
  weight_zero_points_.resize(zero_points.size() + kPanelWidth);  // they are read in whole vectors
  group_rows_ = problem.m;
  group_columns_ = problem.n;
}

void Epilogue::keep_sums() {
  evaluator_.reset();
  dequantize_ = dequantizer(DType::uint8, std::nullopt, DType::int32);
}

// Float microkernels add a residual and clamp. They must round just as the program would.
bool Epilogue::fits_in_registers(const AffineForm& form) const {
  return form.is_exact && form.gain == 1 && form.shift == 0 && dtypes_[form.residual] == dtypes_[0];
}

// Dequantization applies any form, but it knows only float32 and the GEMM's input type. It rounds
// only by converting to 8 bits, which does not saturate.
bool Epilogue::fits_dequantization(const AffineForm& form, DType quantized_input) const {
  const auto is_known = [&](DType dtype) {
    return dtype == DType::float32 || dtype == quantized_input;
  };
  const bool is_signed = dtypes_[0] == DType::int8;
  const DType out = is_signed ? DType::uint8 : dtypes_[0];
  if (!is_known(out) || (form.residual != 0 && !is_known(dtypes_[form.residual]))) return false;
  if (out != DType::uint8) return !form.is_rounded;
  const double lowest = is_signed ? -128 : 0;
  return form.is_rounded && form.low + form.offset >= lowest &&
         form.high + form.offset <= lowest + 255 && std::abs(form.offset) <= 255;
}

EpilogueOperands Epilogue::bind(const Launch& launch) const {
  EpilogueOperands operands{.matrices = matrices_};
  operands.matrices[0].data = launch.outputs[0].host();
  for (size_t i = 1; i < matrices_.size(); ++i)
    operands.matrices[i].data = launch.inputs[first_program_input_ + i - 1].host();
  if (program_) operands.bias = launch.inputs[kBiasInput].host();
  if (is_quantized()) {
    operands.weight_scales = launch.inputs[kQuantizedScales].host<float>();
    operands.weight_sums = launch.inputs[kQuantizedSums].host<int32_t>();
    operands.input_scales = launch.inputs[kQuantizedXScale].host<float>();
  }
  if (has_zero_point_) operands.zero_point = *launch.inputs[kQuantizedXZero].host<uint8_t>();
  if (!weight_zero_points_.empty()) operands.row_sums = launch.inputs.back().host<int32_t>();
  return operands;
}

BlockWriter::BlockWriter(const Epilogue& epilogue, const EpilogueOperands& operands, int64_t row,
                         int64_t column, int64_t columns, int32_t input_shift)
    : epilogue_(epilogue),
      operands_(operands),
      row_(row),
      column_(column),
      columns_(columns),
      accumulator_bytes_(epilogue.is_quantized() ? kWordBytes : bytes_of(epilogue.dtypes_[0])) {
  const AffineForm& form = epilogue.form_;
  if (form.residual != 0) {
    const Tile residual = matrix_at(form.residual, 0);
    residual_bytes_ = bytes_of(epilogue.dtypes_[form.residual]);
    corner_.residual = residual.data;
    corner_.residual_stride = residual.row_stride * residual_bytes_;
  }
  if (epilogue.is_quantized()) {
    corner_.out = band_;
    corner_.out_stride = kBlockColumns * kWordBytes;
    fill_column_factors(input_shift);
    if (operands.row_sums != nullptr)
      row_sums_ = operands.row_sums + column / epilogue.group_columns_ * epilogue.group_rows_ + row;
    return;
  }
  const Tile out = matrix_at(0, 0);
  corner_.out = out.data;
  corner_.out_stride = out.row_stride * accumulator_bytes_;
  if (operands.bias != nullptr) corner_.base = operands.bias + column * accumulator_bytes_;
  corner_.clamps = form.clamps();
  corner_.low = form.low;
  corner_.high = form.high;
}

Tile BlockWriter::matrix_at(size_t index, int64_t row) const {
  return operands_.matrices[index].from(row_ + row, column_, epilogue_.dtypes_[index]);
}

// The input's scale and the form's gain and shift are folded into each column's scale and bias.
void BlockWriter::fill_column_factors(int32_t input_shift) {
  // The microkernels summed (x - input_shift) * w, where (x - zero_point) * w is wanted. The sums
  // may wrap round on the way, so the correction is computed unsigned.
  const auto excess = static_cast<uint32_t>(input_shift - operands_.zero_point);
  const auto gain = static_cast<float>(epilogue_.form_.gain);
  const auto shift = static_cast<float>(epilogue_.form_.shift);
  const float scale = gain * (epilogue_.has_row_scales_ ? 1 : *operands_.input_scales);
  const int32_t* sums = operands_.weight_sums + column_;
  const float* scales = operands_.weight_scales + column_;
  const float* biases = reinterpret_cast<const float*>(operands_.bias) + column_;
  const int64_t columns = columns_;
  for (int64_t i = 0; i < columns; ++i) {
    factors_.corrections[i] = static_cast<int32_t>(excess * static_cast<uint32_t>(sums[i]));
    factors_.scales[i] = scales[i] * scale;
    factors_.biases[i] = biases[i] * gain + shift;
  }
  // They are read in whole vectors.
  for (int64_t i = columns; i < round_up(columns, kPanelWidth); ++i) {
    factors_.corrections[i] = 0;
    factors_.scales[i] = factors_.biases[i] = 0;
  }
}

// Writes to the output, unless an evaluator follows: then it leaves float32 in the band's buffer.
void BlockWriter::dequantize(int64_t row, int64_t rows, std::byte* band) {
  const AffineForm& form = epilogue_.form_;
  const Tile out = matrix_at(0, row);
  const bool in_place = epilogue_.evaluator_.has_value();
  epilogue_.dequantize_({
      .accumulators = band,
      .rows = rows,
      .columns = columns_,
      .factors = &factors_,
      .row_sums = row_sums_ != nullptr ? row_sums_ + row : nullptr,
      .zero_points = row_sums_ != nullptr ? &epilogue_.weight_zero_points_[column_] : nullptr,
      .row_scales = epilogue_.has_row_scales_ ? operands_.input_scales + row_ + row : nullptr,
      .residual = corner_.residual + row * corner_.residual_stride,
      .residual_stride = corner_.residual_stride,
      .residual_gain = static_cast<float>(form.residual_gain),
      .low = static_cast<float>(form.low),
      .high = static_cast<float>(form.high),
      .offset = static_cast<int32_t>(form.offset),
      .out = in_place ? band : out.data,
      .out_stride = in_place ? corner_.out_stride : out.row_stride * bytes_of(epilogue_.dtypes_[0]),
  });
}

void BlockWriter::evaluate(int64_t row, int64_t rows, std::byte* band) {
  const Tile out = matrix_at(0, row);
  Tiles inputs{epilogue_.is_quantized() ? Tile{band, kBlockColumns, 1} : out};
  for (size_t i = 1; i < operands_.matrices.size(); ++i) inputs.push_back(matrix_at(i, row));
  epilogue_.evaluator_->run_in_pieces(inputs, out, rows, columns_);
}

}  // namespace upslope::cpu
