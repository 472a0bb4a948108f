#include "kernels/cpu/elementwise/schedule.h"

#include <algorithm>

#include "kernels/cpu/elementwise/paired_loops.h"

namespace upslope::cpu {
namespace {

// With its inputs and output, and the next ones on their way, a piece stays in the first-level
// cache.
constexpr int64_t kPieceBytes = 4096;

bool is_scalar(const LoopOperand& value) { return value.is_broadcast && value.row_bytes == 0; }

bool is_comparison(ScalarOp op) {
  return op == ScalarOp::eq || op == ScalarOp::ne || op == ScalarOp::lt || op == ScalarOp::le;
}

// A `where` makes its own comparison, so one that nothing else reads needs no loop.
bool is_only_a_condition(const std::vector<Instruction>& code, size_t value) {
  if (!is_comparison(code[value].op) || value + 1 == code.size()) return false;
  for (size_t reader = value + 1; reader < code.size(); ++reader) {
    const auto& [op, operands, constant] = code[reader];
    for (int i = op == ScalarOp::where ? 1 : 0; i < info(op).arity; ++i) {
      if (operands[i] == value) return false;
    }
  }
  return true;
}

}  // namespace

Schedule::Schedule(const Evaluator& evaluator, const Tile* inputs, const Tile& out, int64_t rows,
                   int64_t columns, Registers& registers)
    : evaluator_(evaluator),
      code_(evaluator.program_->instructions()),
      registers_(registers),
      item_(static_cast<int64_t>(item_size(evaluator.compute_))),
      last_(code_.size() - 1),
      piece_{rows, columns} {
  const bool has_output = out.data != nullptr;
  if (has_output && evaluator.direct_copy_ != nullptr) return;
  const int64_t max_bytes = std::min(kPieceBytes, evaluator.register_bytes_);
  if (has_output && rows * columns * item_ > max_bytes) {
    const bool has_transpose =
        rows > 1 && (is_transposed(out) ||
                     std::any_of(inputs, inputs + evaluator.inputs_.size(), is_transposed));
    piece_ = piece_shape(rows, columns, max_bytes / item_, has_transpose);
  }
  writes_output_ = has_output && evaluator.output_ == evaluator.compute_ && suits_loops(out);

  for (size_t index = 0; index <= last_; ++index) {
    const auto value = static_cast<uint8_t>(index);
    const auto& [op, operands, constant] = code_[index];
    if (op == ScalarOp::input) {
      add_input(value, operands[0], inputs[operands[0]], rows);
    } else if (op == ScalarOp::constant) {
      add({Action::load_constant, value}, true);
    } else if (!is_only_a_condition(code_, index)) {
      add_operation(value);
    }
  }
  if (rows * columns * item_ < kPieceBytes / 2) return;
  pair_loops();
  if (evaluator.program_ == huber_program().get()) use_one_loop(huber_loop(evaluator.compute_));

  // A single loop needs no register, and the CPU foresees what it reads.
  const auto passes =
      std::count_if(piece_steps_.items, piece_steps_.items + piece_steps_.count,
                    [](const Step& step) { return step.action != Action::point_at_input; });
  if (passes == 1 && writes_output_) {
    piece_ = {rows, columns};
  } else {
    assign_streams(inputs, out);
  }
}

std::byte* Schedule::register_of(size_t value) const {
  return registers_.bytes + evaluator_.program_->register_of(value) * evaluator_.register_bytes_;
}

// Whether a loop for each row is faster than copying the rows together for one loop.
bool Schedule::has_long_rows() const {
  const int64_t bytes = piece_.columns * item_;
  return piece_.rows == 1 || bytes % 64 == 0 || bytes >= evaluator_.loops_->long_row_bytes;
}

bool Schedule::suits_loops(const Tile& tile) const {
  return tile.is_dense(piece_.rows, piece_.columns) || (tile.column_stride == 1 && has_long_rows());
}

void Schedule::add(const Step& step, bool is_scalar) {
  is_scalar = is_scalar && step.value != last_;
  values_[step.value] =
      is_scalar ? LoopOperand{reinterpret_cast<std::byte*>(&scalars_[step.value]), 0, true}
                : LoopOperand{register_of(step.value), piece_.columns * item_, false};
  Steps& steps = is_scalar ? scalar_steps_ : piece_steps_;
  steps.items[steps.count++] = step;
}

void Schedule::add_input(uint8_t value, uint16_t input, const Tile& tile, int64_t rows) {
  const bool is_one_value = tile.column_stride == 0 && (tile.row_stride == 0 || rows == 1);
  const bool is_broadcast = is_one_value || (tile.column_stride == 0 && has_long_rows());
  const bool is_in_place = value != last_ && evaluator_.inputs_[input] == evaluator_.compute_ &&
                           (is_broadcast || suits_loops(tile));
  add({is_in_place ? Action::point_at_input : Action::load_input, value, 0, {input}}, is_one_value);
  if (value == last_ || is_one_value) return;
  if (is_in_place) {
    values_[value] = {nullptr, tile.row_stride * item_, is_broadcast};
  } else if (is_broadcast) {
    values_[value] = {register_of(value), item_, true};
  }
}

void Schedule::add_operation(uint8_t value) {
  const auto& [op, operands, constant] = code_[value];
  const ScalarLoops& loops = *evaluator_.loops_;
  Step step{.action = Action::loop,
            .value = value,
            .arity = static_cast<uint8_t>(info(op).arity),
            .operands = {operands[0], operands[1], operands[2]},
            .stream = kNone,
            .loop = loops.plain[static_cast<size_t>(op)]};
  if (const Instruction& test = code_[operands[0]];
      op == ScalarOp::where && is_comparison(test.op)) {
    const bool is_negated = test.op == ScalarOp::ne;
    step.arity = 4;
    step.operands[0] = test.operands[0];
    step.operands[1] = test.operands[1];
    step.operands[2] = operands[is_negated ? 2 : 1];
    step.operands[3] = operands[is_negated ? 1 : 2];
    step.loop = loops.selecting[static_cast<size_t>(is_negated ? ScalarOp::eq : test.op)];
  }
  add(step, std::all_of(step.operands, step.operands + step.arity,
                        [&](uint16_t operand) { return is_scalar(values_[operand]); }));
}

// Moves a loop into the one that reads its result, where that is the only one and the pair has a
// loop. It saves a store and a load for each vector.
void Schedule::pair_loops() {
  const std::span steps(piece_steps_.items, piece_steps_.count);
  Step* unpaired[Program::kMaxInstructions];  // for each value, its loop
  int readers[Program::kMaxInstructions];
  std::fill_n(unpaired, code_.size(), nullptr);
  std::fill_n(readers, code_.size(), 0);
  for (const Step& step : steps) {
    for (int i = 0; i < step.arity; ++i) ++readers[step.operands[i]];
  }
  const ScalarLoop selects_if_less =
      evaluator_.loops_->selecting[static_cast<size_t>(ScalarOp::lt)];
  for (Step& step : steps) {
    const ScalarOp op = code_[step.value].op;
    if (step.action != Action::loop || (op == ScalarOp::where && step.loop != selects_if_less))
      continue;
    unpaired[step.value] = &step;
    for (int place = 0; place < step.arity; ++place) {
      Step* const inner = unpaired[step.operands[place]];
      if (inner == nullptr || readers[inner->value] != 1) continue;
      const ScalarLoop loop = paired_loop(evaluator_.compute_, op, code_[inner->value].op, place);
      if (loop == nullptr) continue;
      const Step outer = step;
      step.loop = loop;
      step.arity = std::copy_n(inner->operands, inner->arity, step.operands) - step.operands;
      for (int i = 0; i < outer.arity; ++i) {
        if (i != place) step.operands[step.arity++] = outer.operands[i];
      }
      inner->loop = nullptr;
      unpaired[step.value] = nullptr;
      break;
    }
  }
  const auto is_moved = [](const Step& step) {
    return step.action == Action::loop && step.loop == nullptr;
  };
  piece_steps_.count -= std::ranges::remove_if(steps, is_moved).size();
}

// Replaces the loops by one that takes the program's inputs. It cannot if an input is loaded, since
// that one's register does not last until the end.
void Schedule::use_one_loop(ScalarLoop loop) {
  const std::span steps(piece_steps_.items, piece_steps_.count);
  if (loop == nullptr || std::ranges::count(steps, Action::load_input, &Step::action) > 0) return;
  Step whole{
      .action = Action::loop, .value = static_cast<uint8_t>(last_), .stream = kNone, .loop = loop};
  for (size_t index = 0; index < last_; ++index) {
    if (code_[index].op != ScalarOp::input) continue;
    whole.operands[code_[index].operands[0]] = index;
    ++whole.arity;
  }
  piece_steps_.count -= std::ranges::remove(steps, Action::loop, &Step::action).size();
  piece_steps_.items[piece_steps_.count++] = whole;
}

// Memory would be idle while a piece is worked on in the cache. So each loop prefetches the data
// that follows this piece in one operand, which is most likely the next piece.
void Schedule::assign_streams(const Tile* inputs, const Tile& out) {
  const auto count = static_cast<int16_t>(evaluator_.inputs_.size());
  const auto is_dense = [&](const Tile& tile) {
    return tile.is_dense(piece_.rows, piece_.columns);
  };
  int16_t next = 0;
  for (Step& step : std::span(piece_steps_.items, piece_steps_.count)) {
    if (step.action != Action::loop) continue;
    while (next < count && !is_dense(inputs[next])) ++next;
    if (next == count) {
      if (out.data != nullptr && is_dense(out)) step.stream = kOutput;
      return;
    }
    step.stream = next++;
  }
}

inline void Schedule::run_loop(const Step& step, int64_t rows, int64_t columns,
                               const std::byte* upcoming) const {
  const LoopOperand& result = values_[step.value];
  const int64_t row_bytes = columns * item_;
  LoopOperand operands[5];
  bool is_one_row = result.row_bytes == row_bytes;
  for (int i = 0; i < step.arity; ++i) {
    operands[i] = values_[step.operands[i]];
    is_one_row &= operands[i].row_bytes == (operands[i].is_broadcast ? 0 : row_bytes);
  }
  step.loop(operands,
            {const_cast<std::byte*>(result.data), result.row_bytes, is_one_row ? 1 : rows,
             is_one_row ? rows * columns : columns},
            upcoming);
}

inline void Schedule::run_steps(const Steps& steps, const Tile* inputs, const Tile& out,
                                const Piece& piece) {
  const auto input_at = [&](size_t input) {
    return inputs[input].from(piece.top, piece.left, evaluator_.inputs_[input]);
  };
  for (const Step& step : std::span(steps.items, steps.count)) {
    LoopOperand& value = values_[step.value];
    if (step.action == Action::point_at_input) {
      value.data = input_at(step.operands[0]).data;
    } else if (step.action == Action::loop) {
      const std::byte* upcoming = nullptr;
      if (step.stream != kNone) {
        const bool is_output = step.stream == kOutput;
        const DType dtype = is_output ? evaluator_.output_ : evaluator_.inputs_[step.stream];
        upcoming = (is_output ? out : input_at(step.stream)).data +
                   piece.rows * piece.columns * item_size(dtype);
      }
      run_loop(step, piece.rows, piece.columns, upcoming);
    } else {
      const bool is_input = step.action == Action::load_input;
      double constant = code_[step.value].constant;
      const Tile source = is_input ? input_at(step.operands[0])
                                   : Tile{reinterpret_cast<std::byte*>(&constant), 0, 0};
      const bool is_output = step.value == last_ && writes_output_;
      const int64_t columns = value.is_broadcast ? 1 : piece.columns;
      const Tile target{const_cast<std::byte*>(value.data), value.is_broadcast ? 1 : piece_.columns,
                        1};
      const TileCopy load =
          is_input ? evaluator_.loads_[step.operands[0]] : evaluator_.load_constant_;
      load(source, is_output ? out : target, piece.rows, columns);
    }
  }
}

void Schedule::run(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns) {
  const bool has_output = out.data != nullptr;
  if (has_output && evaluator_.direct_copy_ != nullptr)
    return evaluator_.direct_copy_(inputs[0], out, rows, columns);
  run_steps(scalar_steps_, inputs, out, {0, 0, 1, 1});
  for (int64_t top = 0; top < rows; top += piece_.rows) {
    for (int64_t left = 0; left < columns; left += piece_.columns) {
      const Piece piece{top, left, std::min(piece_.rows, rows - top),
                        std::min(piece_.columns, columns - left)};
      const Tile target = has_output ? out.from(top, left, evaluator_.output_) : out;
      if (writes_output_) values_[last_] = {target.data, target.row_stride * item_, false};
      run_steps(piece_steps_, inputs, target, piece);
      if (has_output && !writes_output_)
        evaluator_.store_(results(), target, piece.rows, piece.columns);
    }
  }
}

}  // namespace upslope::cpu
