#include "kernels/cpu/reduce/term_loader.h"

namespace upslope::cpu {
namespace {

std::array<ProgramPtr, 2> find_factors(const ReduceProblem& problem) {
  // On fewer elements, making the programs costs more than they save.
  constexpr int64_t kMinElements = 16 * 1024;
  const Program& load = *problem.load;
  const Instruction& last = load.instructions().back();
  if ((problem.kind != Reduction::sum && problem.kind != Reduction::mean) ||
      !is_floating(problem.compute) || last.op != ScalarOp::mul ||
      Layout{.sizes = problem.sizes}.count() < kMinElements) {
    return {};
  }
  const std::vector<Expr> formulas = load.formulas(input_exprs(load.input_count()));
  const auto factor = [&](int which) {
    return make_program(load.name(), load.input_count(), formulas[last.operands[which]]);
  };
  return {factor(0), last.operands[0] == last.operands[1] ? nullptr : factor(1)};
}

}  // namespace

TermLoader::TermLoader(const ReduceProblem& problem, const DTypes& inputs)
    : whole_(problem.load),
      factors_(find_factors(problem)),
      first_(gives_factors() ? *factors_[0] : *whole_, problem.compute, inputs, problem.compute) {
  if (factors_[1]) second_.emplace(*factors_[1], problem.compute, inputs, problem.compute);
}

}  // namespace upslope::cpu
