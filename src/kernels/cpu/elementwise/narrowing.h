// Programs on integers are defined in int64, but a vector holds eight times as many bytes. Most
// give the same results in a narrow type: sums, products and bitwise operations wrap round alike,
// and the other operations need only that their operands fit.
#pragma once

#include <optional>

#include "kernels/cpu/elementwise/evaluator.h"

namespace upslope::cpu {

// An evaluator in the narrowest type that gives the results of int64, if there is one below that.
// `scalars` has the value of each input that has just one.
std::optional<Evaluator> narrow_evaluator(const Program& program, const DTypes& inputs,
                                          std::span<const std::optional<double>> scalars,
                                          DType output);

}  // namespace upslope::cpu
