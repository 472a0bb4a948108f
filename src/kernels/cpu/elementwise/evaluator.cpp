#include "kernels/cpu/elementwise/evaluator.h"

#include <algorithm>

#include "core/device.h"
#include "core/dtype.h"
#include "kernels/cpu/elementwise/schedule.h"

namespace upslope::cpu {
namespace {

// On a tile within these limits, making a Schedule takes longer than it saves.
constexpr int64_t kMaxSmallRows = 4;
constexpr int64_t kMaxSmallBytes = 2048;

// Whether going from one type to the other by way of `compute` is the same as going there at once.
bool passes_through(DType from, DType compute, DType to) {
  if (from == compute || to == compute) return true;
  if (!is_floating(from) && !is_floating(to)) return !is_floating(compute);
  return from == to && is_floating(compute) && item_size(compute) >= item_size(to);
}

}  // namespace

Evaluator::Evaluator(const Program& program, DType compute, const DTypes& inputs, DType output)
    : program_(&program),
      loops_(scalar_loops(compute)),
      compute_(compute),
      output_(output),
      inputs_(inputs.begin(), inputs.begin() + program.input_count()),
      register_bytes_(static_cast<int>(sizeof(Registers)) / program.register_count() / kAlignment *
                      kAlignment),
      load_constant_(tile_copy(DType::float64, compute)),
      store_(tile_copy(compute, output)) {
  for (const DType input : inputs_) loads_.push_back(tile_copy(input, compute));
  if (program.is_identity() && passes_through(inputs[0], compute, output))
    direct_copy_ = tile_copy(inputs[0], output);
}

Tile Evaluator::evaluate(const Tile* inputs, int64_t rows, int64_t columns,
                         Registers& registers) const {
  if (program_->is_identity()) {
    if (inputs_[0] == compute_ && inputs[0].column_stride == 1) return inputs[0];
    const Tile loaded{registers.bytes, columns, 1};
    loads_[0](inputs[0], loaded, rows, columns);
    return loaded;
  }
  Schedule schedule(*this, inputs, {}, rows, columns, registers);
  schedule.run(inputs, {}, rows, columns);
  return schedule.results();
}

bool Evaluator::is_small(int64_t rows, int64_t columns) const {
  const auto bytes = static_cast<int64_t>(rows * columns * item_size(compute_));
  return rows <= kMaxSmallRows && bytes > 0 && bytes <= std::min(kMaxSmallBytes, register_bytes_) &&
         info(program_->instructions().back().op).arity > 0;
}

// Runs each instruction as it stands.
void Evaluator::run_small(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns,
                          Registers& registers) const {
  const std::span<const Instruction> code = program_->instructions();
  const auto item = static_cast<int64_t>(item_size(compute_));
  const bool writes_output = output_ == compute_ && (out.column_stride == 1 || columns == 1);
  LoopOperand values[Program::kMaxInstructions];
  std::byte* target = nullptr;
  for (size_t index = 0; index < code.size(); ++index) {
    const auto& [op, sources, constant] = code[index];
    if (op == ScalarOp::input && inputs_[sources[0]] == compute_) {
      const auto& [data, row_stride, column_stride] = inputs[sources[0]];
      values[index] = {data, row_stride * item, column_stride == 0 && columns > 1};
      if (column_stride == 1 || column_stride == 0) continue;
    }
    target = registers.bytes + program_->register_of(index) * register_bytes_;
    values[index] = {target, columns * item, false};
    if (op == ScalarOp::input) {
      const Tile& tile = inputs[sources[0]];
      values[index].is_broadcast = tile.column_stride == 0 && columns > 1;
      loads_[sources[0]](tile, {target, columns, 1}, rows, tile.column_stride == 0 ? 1 : columns);
    } else if (op == ScalarOp::constant) {
      double number = constant;
      load_constant_({reinterpret_cast<std::byte*>(&number), 0, 0}, {target, 1, 1}, 1, 1);
      values[index] = {target, 0, true};
    } else {
      LoopOperand operands[3];
      for (int i = 0; i < info(op).arity; ++i) {
        // Field by field: a wider load would wait for the narrow stores to reach the cache.
        const volatile LoopOperand& source = values[sources[i]];
        operands[i] = {source.data, source.row_bytes, source.is_broadcast};
      }
      const bool is_output = writes_output && index + 1 == code.size();
      loops_->plain[static_cast<size_t>(op)](
          operands,
          {is_output ? out.data : target, (is_output ? out.row_stride : columns) * item, rows,
           columns},
          nullptr);
    }
  }
  if (!writes_output) store_({target, columns, 1}, out, rows, columns);
}

void Evaluator::run(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns,
                    Registers& registers) const {
  if (direct_copy_ != nullptr) return direct_copy_(inputs[0], out, rows, columns);
  if (is_small(rows, columns)) return run_small(inputs, out, rows, columns, registers);
  Schedule(*this, inputs, out, rows, columns, registers).run(inputs, out, rows, columns);
}

void Evaluator::run_in_pieces(const Tiles& inputs, const Tile& out, int64_t rows,
                              int64_t columns) const {
  Registers registers;
  run(inputs.data(), out, rows, columns, registers);
}

}  // namespace upslope::cpu
