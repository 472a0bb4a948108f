#include "kernels/cpu/fused/lowering.h"

#include <algorithm>
#include <bit>
#include <map>

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

class Lowering {
 public:
  Lowering(const FusedProblem& problem, const Operands& operands, const FusedTiling& tiling)
      : problem_(problem), operands_(operands), tiling_(tiling), compute_(problem.compute) {}

  TileCode run() {
    for (size_t input = 0; input < operands_.inputs.size(); ++input) {
      const DType dtype = operands_.inputs[input].dtype;
      const int value = add_value({tiling_.loops_of(input), dtype, Home::operand, input});
      numbered_.push_back(is_in_place(input, dtype) ? value : convert(value, compute_));
      is_flag_[numbered_.back()] = dtype == DType::boolean;
    }
    for (size_t step = 0; step < problem_.steps.size(); ++step) add_step(step);
    return std::move(code_);
  }

 private:
  LoopSet varies(int value) const { return code_.values[value].varies; }

  // Whether a strip can be read or written where the operand lies.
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
  int add(TileOperation operation) {
    int& stage = operation.stage;
    for (const int operand : operation.operands) stage = std::max(stage, ready_[operand]);
    if (stage > 0 || operation.covers != 0) {
      const bool sweeps = tiling_.reduced == 0 || (operation.covers & tiling_.reduced) != 0;
      while (stage == 0 || is_sweep(stage) != sweeps) ++stage;
    }
    const bool reduces = operation.kind == Kind::accumulate || operation.kind == Kind::reduce;
    for (const int result : operation.results) ready_[result] = stage + (reduces ? 1 : 0);
    return code_.operations.emplace_back(std::move(operation)).results[0];
  }

  // Gives the operation a new result.
  int add(TileOperation operation, DType dtype) {
    for (const int operand : operation.operands) operation.covers |= varies(operand);
    operation.results = {add_value({operation.covers, dtype})};
    return add(std::move(operation));
  }

  int constant(double number) {
    const auto [entry, is_new] = constants_.try_emplace(std::bit_cast<uint64_t>(number));
    if (is_new) entry->second = add({.kind = Kind::constant, .constant = number}, compute_);
    return entry->second;
  }

  int convert(int value, DType dtype) {
    return add({.kind = Kind::copy, .operands = {value}}, dtype);
  }

  int apply(ScalarOp op, const SmallVector<int, 3>& operands) {
    if (op == ScalarOp::clamp)
      return apply(ScalarOp::minimum,
                   {apply(ScalarOp::maximum, {operands[0], operands[1]}), operands[2]});
    const int result = add({.operands = operands, .op = op}, compute_);
    const bool keeps_flags = op == ScalarOp::mul || op == ScalarOp::maximum;
    is_flag_[result] = (op >= ScalarOp::eq && op <= ScalarOp::le) ||
                       (keeps_flags && is_flag_[operands[0]] && is_flag_[operands[1]]);
    return result;
  }

  int evaluate(const Program& program, const Ints& inputs) {
    std::vector<int> values;
    for (const auto& [op, sources, number] : program.instructions()) {
      SmallVector<int, 3> operands;
      for (int i = 0; i < info(op).arity; ++i) operands.push_back(values[sources[i]]);
      values.push_back(op == ScalarOp::input      ? numbered_[inputs[sources[0]]]
                       : op == ScalarOp::constant ? constant(number)
                                                  : apply(op, operands));
    }
    // An input is copied, since an output may overwrite it before the result is read.
    return program.instructions().back().op == ScalarOp::input
               ? apply(ScalarOp::input, {values.back()})
               : values.back();
  }

  // The value as it would be after being stored as that type.
  int rounded(int value, DType dtype) {
    if (dtype == DType::boolean)
      return is_flag_[value] ? value : apply(ScalarOp::ne, {value, constant(0)});
    if (dtype == compute_) return value;
    if (compute_ == DType::float32 && (dtype == DType::float16 || dtype == DType::bfloat16))
      return add({.operands = {value}, .rounds_to = dtype}, compute_);
    return convert(convert(value, dtype), compute_);
  }

  void add_step(size_t index) {
    const FusedStep& step = problem_.steps[index];
    SmallVector<int, 2> results{step.reduction && step.program->is_identity()
                                    ? numbered_[step.operands[0]]
                                    : evaluate(*step.program, step.operands)};
    if (step.reduction && !tiling_.is_over_rows(index)) {
      accumulate(results[0], add_value({tiling_.kept[index], compute_, Home::partial_sums, index}));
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

  void accumulate(int terms, int sums) {
    add({.kind = Kind::accumulate, .covers = tiling_.all, .operands = {terms}, .results = {sums}});
  }

  SmallVector<int, 2> reduce_row(int terms, Reduction kind) {
    const LoopSet kept = tiling_.all & ~tiling_.reduced;
    SmallVector<int, 2> results{add_value({kept, compute_})};
    if (kind == Reduction::sum || kind == Reduction::mean) {
      add({.stage = 1, .covers = kept, .operands = {constant(0)}, .results = results});
      accumulate(terms, results[0]);
      if (kind == Reduction::sum) return results;
      const auto count = static_cast<double>(tiling_.elements_in(tiling_.reduced));
      return {apply(ScalarOp::div, {results[0], constant(count)})};
    }
    if (kind == Reduction::exp_sum) results.push_back(add_value({kept, compute_}));
    if ((varies(terms) & kColumns) == 0)
      terms = add({.covers = kColumns, .operands = {terms}}, compute_);
    add({.kind = Kind::reduce,
         .covers = tiling_.all,
         .operands = {terms},
         .results = results,
         .reduction = kind});
    return results;
  }

  // If it can, the operation that has just computed the value writes it into the output.
  void store(int value, size_t output) {
    const size_t operand = operands_.inputs.size() + output;
    const TileValue target{tiling_.loops_of(operand), operands_.outputs[output].dtype,
                           Home::operand, operand};
    const bool is_direct = is_in_place(operand, target.dtype);
    const TileOperation& last = code_.operations.back();
    if (is_direct && last.kind == Kind::apply && last.results[0] == value &&
        code_.values[value].home == Home::scratch && varies(value) == target.varies) {
      code_.values[value] = target;
      return;
    }
    add({.kind = is_direct ? Kind::apply : Kind::copy,
         .covers = target.varies,
         .operands = {value},
         .results = {add_value(target)}});
  }

  const FusedProblem& problem_;
  const Operands& operands_;
  const FusedTiling& tiling_;
  DType compute_;
  TileCode code_;
  std::vector<int> numbered_;  // the problem's values
  std::vector<int> ready_;     // the first stage that may read each value
  std::vector<bool> is_flag_;  // whether it is surely 0 or 1
  std::map<uint64_t, int> constants_;
};

}  // namespace

TileCode lower(const FusedProblem& problem, const Operands& operands, const FusedTiling& tiling) {
  return Lowering(problem, operands, tiling).run();
}

}  // namespace upslope::cpu
