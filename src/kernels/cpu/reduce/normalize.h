// Layer, group, instance and batch norm, forward and backward.
#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// The inputs are x, a weight and a bias, which broadcast to x. The outputs are the result, and
// perhaps the mean and the variance over the sorted `axes`. Both functions return null for types
// and layouts that they have no loops for.
KernelPtr prepare_normalize(const Operands& operands, const Ints& axes, double epsilon);

// The inputs are x, the weight, the bias, the mean, the variance and the result's gradient. The
// outputs are the gradients of x, the weight and the bias. The last two have x's rank. A layer
// norm's are summed over its rows, and the others' over just the normalised axes along which the
// parameters are constant.
KernelPtr prepare_normalize_gradient(const Operands& operands, const Ints& axes, double epsilon);

// Whether the parameters, of x's rank, vary along just those axes, as a layer norm's do.
bool has_parameter_for_each_position(const Ints& x, const Ints& parameters, const Ints& axes);

// The order in memory that suits the outputs of both, which have that rank.
Ints normalize_order(std::span<const Layout> inputs, const Ints& axes, int64_t rank);

}  // namespace upslope::cpu
