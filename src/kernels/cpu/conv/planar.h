// Planar convolution runs vectors along the width of channels-first images. So it stays fast where
// a group has too few output channels to fill a vector, and such an input needs no transposition.
#pragma once

#include "kernels/cpu/movement/staging.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// Whether a group has fewer than kPanelWidth output channels, and its patches are of modest size.
bool can_be_planar(const ConvProblem& problem, const Layout& input, const Ints& output);

// The caller stages packed weights, and then wraps the result in `staging`. A row-major output
// needs no copy.
KernelPtr prepare_planar(const ConvProblem& problem, const Operands& operands, Staging& staging);
// As prepare_filter_gradient.
KernelPtr prepare_planar_gradient(const ConvProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
