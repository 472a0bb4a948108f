#include "kernels/cpu/fused/lowering.h"

#include <algorithm>

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

// Up to this many rows of a tile are added to the partial sums one by one.
constexpr int64_t kMaxAddedRows = 4;

class Lowering {
 public:
  Lowering(const FusedProblem& problem, const Operands& operands, const FusedTiling& tiling)
      : problem_(problem), operands_(operands), tiling_(tiling), compute_(problem.compute) {}

  TileCode run() {
    for (size_t input = 0; input < operands_.inputs.size(); ++input) {
      const DType dtype = operands_.inputs[input].dtype;
      const int value = add_value({tiling_.loops_of(input), dtype, Home::operand, input});
      numbered_.push_back(is_in_place(input, dtype) ? value : copy(value, compute_));
      is_flag_[numbered_.back()] = dtype == DType::boolean;
    }
    for (size_t step = 0; step < problem_.steps.size(); ++step) add_step(step);
    delay_operations();
    std::ranges::stable_sort(code_.operations, {}, &TileOperation::stage);
    return std::move(code_);
  }

 private:
  LoopSet varies(int value) const { return code_.values[value].varies; }

  // Whether loops can use the operand where it lies.
  bool is_in_place(size_t operand, DType dtype) const {
    const int64_t stride = tiling_.columns().strides[operand];
    const int64_t row_stride = tiling_.rows().strides[operand];
    return dtype == compute_ && (stride == 1 || (stride == 0 && (row_stride | 1) == 1));
  }

  int add_value(const TileValue& value) {
    code_.values.push_back(value);
    ready_.push_back(0);
    is_flag_.push_back(false);
    return static_cast<int>(code_.values.size() - 1);
  }

  // Puts it in the earliest stage that it can be in, and returns its first result.
  int add(TileOperation operation, bool is_for_each_tile = false) {
    int& stage = operation.stage;
    for (const int operand : operation.operands) stage = std::max(stage, ready_[operand]);
    if (stage > 0 || operation.covers != 0 || is_for_each_tile) {
      const bool sweeps =
          is_for_each_tile || tiling_.reduced == 0 || (operation.covers & tiling_.reduced) != 0;
      while (stage == 0 || is_sweep(stage) != sweeps) ++stage;
    }
    for (const int result : operation.results)
      ready_[result] = stage + (operation.kind == Kind::reduce_row ? 1 : 0);
    return code_.operations.emplace_back(std::move(operation)).results[0];
  }

  int constant(double number) {
    const int result = add_value({0, compute_});
    is_flag_[result] = number == 0 || number == 1;
    return add({.kind = Kind::constant, .results = {result}, .constant = number});
  }

  int copy(int value, DType dtype, LoopSet repeats = 0) {
    const LoopSet covers = varies(value) | repeats;
    return add({.kind = Kind::copy,
                .covers = covers,
                .operands = {value},
                .results = {add_value({covers, dtype})}});
  }

  TileOperation loop_of(ScalarOp op, const SmallVector<int, 5>& operands) const {
    TileOperation operation{.operands = operands,
                            .op = op,
                            .loop = scalar_loops(compute_)->plain[static_cast<size_t>(op)]};
    for (const int operand : operands) operation.covers |= varies(operand);
    return operation;
  }

  int apply(ScalarOp op, const SmallVector<int, 5>& operands) {
    // A product can share a loop with its neighbour.
    if (op == ScalarOp::neg) return apply(ScalarOp::mul, {operands[0], constant(-1)});
    TileOperation operation = loop_of(op, operands);
    operation.results = {add_value({operation.covers, compute_})};
    is_flag_.back() = (op >= ScalarOp::eq && op <= ScalarOp::le) ||
                      ((op == ScalarOp::mul || op == ScalarOp::maximum) && is_flag_[operands[0]] &&
                       is_flag_[operands[1]]);
    return add(std::move(operation));
  }

  int evaluate(const Program& program, const Ints& inputs) {
    std::vector<int> values;
    for (const auto& [op, sources, number] : program.instructions()) {
      SmallVector<int, 5> operands;
      for (int i = 0; i < info(op).arity; ++i) operands.push_back(values[sources[i]]);
      values.push_back(op == ScalarOp::input      ? numbered_[inputs[sources[0]]]
                       : op == ScalarOp::constant ? constant(number)
                                                  : apply(op, operands));
    }
    return values.back();
  }

  // The value as it would be after being stored as that type.
  int rounded(int value, DType dtype) {
    if (dtype == DType::boolean)
      return is_flag_[value] ? detached(value) : apply(ScalarOp::ne, {value, constant(0)});
    return dtype == compute_ ? detached(value) : copy(copy(value, dtype), compute_);
  }

  // An input is copied, since an output may overwrite it before the result is read.
  int detached(int value) {
    const auto& [loops, dtype, home, index] = code_.values[value];
    return home == Home::operand && index < operands_.inputs.size() ? copy(value, compute_) : value;
  }

  void add_step(size_t index) {
    const FusedStep& step = problem_.steps[index];
    SmallVector<int, 2> results{evaluate(*step.program, step.operands)};
    if (step.reduction && !tiling_.is_over_rows(index)) {
      add_to_partial_sums(results[0], index);
      return numbered_.push_back(-1);
    }
    if (step.reduction) results = reduce_row(results[0], *step.reduction);
    for (const int result : results) {
      for (size_t output = 0; output < problem_.results.size(); ++output) {
        if (problem_.results[output] == std::ssize(numbered_)) store(result, output);
      }
      numbered_.push_back(rounded(result, step.dtype));
    }
  }

  TileOperation reduction_of(int terms, LoopSet kept) {
    if ((varies(terms) & kColumns) == 0) terms = copy(terms, compute_, kColumns);
    return {.kind = Kind::reduce_tile,
            .covers = tiling_.all,
            .operands = {terms},
            .results = {add_value({kept, compute_})}};
  }

  SmallVector<int, 2> reduce_row(int terms, Reduction kind) {
    const LoopSet kept = tiling_.all & ~tiling_.reduced;
    TileOperation operation = reduction_of(terms, kept);
    operation.kind = Kind::reduce_row;
    operation.reduction = kind == Reduction::mean ? Reduction::sum : kind;
    if (kind == Reduction::exp_sum) operation.results.push_back(add_value({kept, compute_}));
    add(operation);
    if (kind != Reduction::mean) return operation.results;
    const auto count = static_cast<double>(tiling_.elements_in(tiling_.reduced));
    return {apply(ScalarOp::div, {operation.results[0], constant(count)})};
  }

  void add_to_partial_sums(int terms, size_t step) {
    const LoopSet kept = tiling_.kept[step];
    LoopSet covers = tiling_.all;
    if ((kept & kColumns) == 0 || ((kept & kRows) == 0 && tiling_.rows().chunk > kMaxAddedRows)) {
      covers &= kept | ~kTileLoops;
      terms = add(reduction_of(terms, covers), /*is_for_each_tile=*/true);
    }
    const int sums = add_value({kept, compute_, Home::partial_sums, step});
    TileOperation operation = loop_of(ScalarOp::add, {terms, sums});
    operation.covers = covers;
    operation.results = {sums};
    add(operation, /*is_for_each_tile=*/true);
  }

  // If it can, the loop that has just computed the value writes it into the output.
  void store(int value, size_t output) {
    const size_t operand = operands_.inputs.size() + output;
    const TileValue target{tiling_.loops_of(operand), operands_.outputs[output].dtype,
                           Home::operand, operand};
    const auto& operations = code_.operations;
    if (!operations.empty() && operations.back().kind == Kind::loop &&
        operations.back().results[0] == value && code_.values[value].home == Home::scratch &&
        varies(value) == target.varies && is_in_place(operand, target.dtype)) {
      code_.values[value] = target;
      return;
    }
    add({.kind = Kind::copy,
         .covers = target.varies,
         .operands = {value},
         .results = {add_value(target)}});
  }

  // Moves each temporary into the first sweep that reads it, so that fewer wait in between.
  void delay_operations() {
    std::vector<int> first_read(code_.values.size(), INT32_MAX);
    for (auto operation = code_.operations.rbegin(); operation != code_.operations.rend();
         ++operation) {
      const int result = operation->results[0];
      const bool is_temporary = code_.values[result].home == Home::scratch &&
                                (operation->kind == Kind::loop || operation->kind == Kind::copy);
      if (is_temporary && is_sweep(operation->stage)) operation->stage = first_read[result];
      for (const int operand : operation->operands)
        first_read[operand] = std::min(first_read[operand], operation->stage);
    }
  }

  const FusedProblem& problem_;
  const Operands& operands_;
  const FusedTiling& tiling_;
  DType compute_;
  TileCode code_;
  std::vector<int> numbered_;  // the problem's values
  std::vector<int> ready_;     // the first stage that may read each value
  std::vector<bool> is_flag_;  // whether it is surely 0 or 1
};

}  // namespace

TileCode lower(const FusedProblem& problem, const Operands& operands, const FusedTiling& tiling) {
  return Lowering(problem, operands, tiling).run();
}

}  // namespace upslope::cpu
