#include "kernels/cpu/elementwise/evaluator.h"

#include <algorithm>

#include "core/device.h"

namespace upslope::cpu {

namespace {

// Whether a loop for each row is faster than copying the rows together for one loop.
bool are_long(int64_t columns) { return columns % 16 == 0 || columns >= 128; }

bool suits_loops(const Tile& tile, int64_t rows, int64_t columns) {
  return tile.is_dense(rows, columns) || (tile.column_stride == 1 && are_long(columns));
}

}  // namespace

Evaluator::Evaluator(const Program& program, DType compute, const DTypes& inputs, DType output)
    : program_(&program),
      loops_(&scalar_loops(compute)),
      compute_(compute),
      output_(output),
      inputs_(inputs.begin(), inputs.begin() + program.input_count()),
      register_bytes_(static_cast<int>(sizeof(Registers)) / program.register_count() / kAlignment *
                      kAlignment),
      load_constant_(tile_copy(DType::float64, compute)),
      store_(tile_copy(compute, output)) {
  for (const DType input : inputs_) loads_.push_back(tile_copy(input, compute));
  if (program.is_identity() && (inputs[0] == compute || output == compute ||
                                (inputs[0] == output && item_size(compute) >= item_size(output) &&
                                 is_floating(compute) == is_floating(output)))) {
    direct_copy_ = tile_copy(inputs[0], output);
  }
}

std::byte* Evaluator::execute(const Tile* inputs, int64_t rows, int64_t columns,
                              Registers& registers, const Tile& out) const {
  const std::vector<Instruction>& instructions = program_->instructions();
  const size_t last = instructions.size() - 1;
  const auto item = static_cast<int64_t>(item_size(compute_));
  LoopOperand values[Program::kMaxInstructions];
  // Memory would be idle while a tile is worked on in the cache. So each loop prefetches the data
  // that follows this tile in one operand, which is most likely the next tile.
  const int64_t tile_bytes = rows * columns * item;
  size_t fetched = 0;
  const auto next_upcoming = [&](std::byte* otherwise) {
    while (fetched < inputs_.size()) {
      const Tile& tile = inputs[fetched];
      if (inputs_[fetched++] == compute_ && tile.is_dense(rows, columns))
        return tile.data + tile_bytes;
    }
    const bool is_next =
        fetched++ == inputs_.size() && out.data != nullptr && out.is_dense(rows, columns);
    return is_next ? out.data + tile_bytes : otherwise;
  };
  for (size_t index = 0; index <= last; ++index) {
    const Instruction& instruction = instructions[index];
    const Tile target =
        index == last && out.data != nullptr
            ? Tile{out.data, out.row_stride, 1}
            : Tile{registers.bytes + program_->register_of(index) * register_bytes_, columns, 1};
    values[index] = {target.data, target.row_stride * item, -1};

    if (info(instruction.op).arity > 0) {
      LoopOperand operands[3];
      bool is_one_row = target.row_stride == columns;
      for (int i = 0; i < info(instruction.op).arity; ++i) {
        operands[i] = values[instruction.operands[i]];
        is_one_row = is_one_row && operands[i].row_bytes == (columns * item & operands[i].mask);
      }
      (*loops_)[static_cast<size_t>(instruction.op)](
          operands,
          is_one_row ? LoopTarget{target.data, 0, 1, rows * columns}
                     : LoopTarget{target.data, target.row_stride * item, rows, columns},
          next_upcoming(registers.bytes));
      continue;
    }

    double constant = instruction.constant;
    const bool is_input = instruction.op == ScalarOp::input;
    const size_t input = instruction.operands[0];
    const Tile source =
        is_input ? inputs[input] : Tile{reinterpret_cast<std::byte*>(&constant), 0, 0};
    const TileCopy load = is_input ? loads_[input] : load_constant_;
    const bool is_one_value = source.row_stride == 0 || rows == 1;
    if (is_input && inputs_[input] == compute_ &&
        (index == last ? source.is_dense(rows, columns) : suits_loops(source, rows, columns))) {
      values[index] = {source.data, source.row_stride * item, -1};
    } else if (index != last && source.column_stride == 0 && (is_one_value || are_long(columns))) {
      load(source, {target.data, kAlignment / item, 1}, is_one_value ? 1 : rows, kAlignment / item);
      values[index] = {target.data, is_one_value ? 0 : kAlignment, 0};
    } else {
      load(source, target, rows, columns);
    }
  }
  return const_cast<std::byte*>(values[last].data);
}

Tile Evaluator::evaluate(const Tile* inputs, int64_t rows, int64_t columns,
                         Registers& registers) const {
  if (program_->is_identity() && inputs_[0] == compute_ && inputs[0].column_stride == 1) {
    return inputs[0];
  }
  return {execute(inputs, rows, columns, registers, {}), columns, 1};
}

void Evaluator::run(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns,
                    Registers& registers) const {
  if (direct_copy_ != nullptr) return direct_copy_(inputs[0], out, rows, columns);
  const Tile target = output_ == compute_ && suits_loops(out, rows, columns) ? out : Tile{};
  std::byte* results = execute(inputs, rows, columns, registers, target);
  if (results != target.data) store_({results, columns, 1}, out, rows, columns);
}

void Evaluator::run_in_pieces(const Tiles& inputs, const Tile& out, int64_t rows,
                              int64_t columns) const {
  Registers registers;
  Tiles tiles(inputs.size());
  const int64_t width = std::min(columns, capacity());
  const int64_t height = capacity() / width;
  for (int64_t top = 0; top < rows; top += height) {
    for (int64_t left = 0; left < columns; left += width) {
      for (size_t i = 0; i < tiles.size(); ++i) tiles[i] = inputs[i].from(top, left, inputs_[i]);
      run(tiles.data(), out.from(top, left, output_), std::min(height, rows - top),
          std::min(width, columns - left), registers);
    }
  }
}

}  // namespace upslope::cpu
