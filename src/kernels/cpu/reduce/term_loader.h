#pragma once

#include <optional>

#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/reduce/reduce_loops.h"

namespace upslope::cpu {

// Runs a reduction's load program over one tile at a time. If that ends in a product which is then
// summed, it gives the two factors instead, for sum_of_products_loops.
class TermLoader {
 public:
  using Memory = std::array<Registers, 2>;

  TermLoader(const ReduceProblem& problem, const DTypes& inputs);

  bool gives_factors() const { return factors_[0] != nullptr; }
  int64_t capacity() const {
    return std::min(first_.capacity(), second_ ? second_->capacity() : INT64_MAX);
  }

  Terms load(const Tile* inputs, int64_t rows, int64_t columns, Memory& memory) const {
    const Tile first = first_.evaluate(inputs, rows, columns, memory[0]);
    return {first, second_ ? second_->evaluate(inputs, rows, columns, memory[1]) : first};
  }

 private:
  ProgramPtr whole_;
  std::array<ProgramPtr, 2> factors_;  // the second is null for a square
  Evaluator first_;
  std::optional<Evaluator> second_;
};

}  // namespace upslope::cpu
