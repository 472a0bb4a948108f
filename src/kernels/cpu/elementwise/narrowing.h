// Programs on integers are defined in int64, but a vector holds eight times as many bytes. Most
// give the same results in a narrow type: sums, products and bitwise operations wrap round alike,
// and the other operations need only that their operands fit.
// A program on 16-bit floats is defined in float32, and rounds once. So only one of a single
// operation can run in their own type.
#pragma once

#include <optional>

#include "kernels/cpu/elementwise/evaluator.h"

namespace upslope::cpu {

// A quick test, which narrow_evaluator relies on. `dtypes` are the inputs' and the output's.
bool may_be_narrowed(const Program& program, DType compute, const DTypes& dtypes);

// An evaluator in the narrowest type that gives the compute type's results, if there is one below
// that. `scalars` has the value of each input that has just one.
std::optional<Evaluator> narrow_evaluator(const Program& program, const DTypes& inputs,
                                          std::span<const std::optional<double>> scalars,
                                          DType output);

}  // namespace upslope::cpu
