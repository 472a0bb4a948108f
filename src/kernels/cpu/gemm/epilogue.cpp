#include "kernels/cpu/gemm/epilogue.h"

#include <algorithm>
#include <limits>

namespace upslope::cpu {
std::optional<Tile> as_matrix(const Layout& layout, const Ints& order) {
  const int64_t columns = layout.sizes[order.back()];
  const std::optional<Layout> matrix =
      reshaped_layout(permuted_layout(layout, order), {layout.count() / columns, columns});
  if (!matrix) return std::nullopt;
  return Tile{nullptr, matrix->strides[0], columns == 1 ? 1 : matrix->strides[1]};
}

Epilogue::Epilogue(ProgramPtr program, const Operands& operands, const Ints& order, DType compute,
                   Staging& staging)
    : program_(std::move(program)) {
  const Layout& output = operands.outputs[0];
  const Layout dense = dense_layout(compute, output.sizes, order);
  const Tile dense_tile{nullptr, output.sizes[order.back()], 1};

  const std::optional<Tile> out = as_matrix(output, order);
  const bool is_usable = out && out->column_stride == 1 && output.dtype == compute;
  if (!is_usable) staging.copy_output(0, output, dense);
  tiles_.push_back(is_usable ? *out : dense_tile);
  dtypes_.push_back(compute);
  if (!program_) return;

  staging.make_contiguous(kBiasInput, operands.inputs[kBiasInput], compute);
  for (size_t index = kBiasInput + 1; index < operands.inputs.size(); ++index) {
    const Layout& input = operands.inputs[index];
    const std::optional<Tile> tile = as_matrix(broadcast_layout(input, output.sizes), order);
    if (!tile) staging.copy_input(index, input, dense);
    tiles_.push_back(tile.value_or(dense_tile));
    dtypes_.push_back(tile ? input.dtype : compute);
  }
  if (!fits_in_registers()) evaluator_.emplace(*program_, compute, dtypes_, compute);
}

bool Epilogue::fits_in_registers() {
  const std::vector<Instruction>& code = program_->instructions();
  const auto is_product = [](const Instruction& instruction) {
    return instruction.op == ScalarOp::input && instruction.operands[0] == 0;
  };
  TileOutput clamp;
  const Instruction* value = &code.back();
  if (value->op == ScalarOp::relu) {
    clamp = {.clamps = true, .low = 0, .high = std::numeric_limits<double>::infinity()};
  } else if (value->op == ScalarOp::clamp) {
    const Instruction& low = code[value->operands[1]];
    const Instruction& high = code[value->operands[2]];
    if (low.op != ScalarOp::constant || high.op != ScalarOp::constant) return false;
    if (!(low.constant <= high.constant)) return false;
    clamp = {.clamps = true, .low = low.constant, .high = high.constant};
  }
  if (clamp.clamps) value = &code[value->operands[0]];

  if (value->op == ScalarOp::add) {
    const Instruction* other = &code[value->operands[1]];
    value = &code[value->operands[0]];
    if (is_product(*other)) std::swap(value, other);
    if (!is_product(*value) || is_product(*other) || other->op != ScalarOp::input) return false;
    const size_t operand = other->operands[0];
    if (tiles_[operand].column_stride != 1 || dtypes_[operand] != dtypes_[0]) return false;
    residual_ = operand;
  }
  if (!is_product(*value)) return false;
  clamp_ = clamp;
  return true;
}

Tile Epilogue::tile_of(const Launch& launch, size_t operand, int64_t row, int64_t column) const {
  Tile tile = tiles_[operand];
  tile.data = (operand == 0 ? launch.outputs[0] : launch.inputs[kBiasInput + operand]).host();
  return tile.from(row, column, dtypes_[operand]);
}

TileOutput Epilogue::tile_output(const Launch& launch, int64_t row, int64_t column,
                                 bool is_first_pass, bool is_last_pass) const {
  const auto item = static_cast<int64_t>(item_size(dtypes_[0]));
  TileOutput output = is_last_pass ? clamp_ : TileOutput{};
  output.out = tile_of(launch, 0, row, column).data;
  output.out_stride = tiles_[0].row_stride * item;
  if (!is_first_pass) {
    output.base = output.out;
    output.base_stride = output.out_stride;
  } else if (program_) {
    output.base = launch.inputs[kBiasInput].host() + column * item;
  }
  if (is_last_pass && residual_ != 0) {
    output.residual = tile_of(launch, residual_, row, column).data;
    output.residual_stride = tiles_[residual_].row_stride * item;
  }
  return output;
}

void Epilogue::finish(const Launch& launch, int64_t row, int64_t column, int64_t rows,
                      int64_t columns) const {
  if (!evaluator_) return;
  Tiles tiles;
  for (size_t i = 0; i < tiles_.size(); ++i) tiles.push_back(tile_of(launch, i, row, column));
  evaluator_->run_in_pieces(tiles, tiles[0], rows, columns);
}

}  // namespace upslope::cpu
