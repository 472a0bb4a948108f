#pragma once

#include <vector>

#include "kernels/kernel.h"
#include "kernels/program.h"

namespace upslope::cpu {

// In both, each int64 index tensor picks along one leading axis of the source. They broadcast
// together, negative entries count from the end, and an entry out of range throws.

// Inputs: the source, then the indices. The output is [index shape..., other axes...].
KernelPtr prepare_gather(const Operands& operands);

// Inputs: the source, values shaped as a gather would be, then the indices. The output is the
// source with the values written, or added, in order.
KernelPtr prepare_scatter(const Operands& operands, const ProgramPtr& combine);

// No inputs. The output is contiguous int64.
KernelPtr prepare_integers(std::vector<int64_t> values);
KernelPtr prepare_iota(int64_t count);

}  // namespace upslope::cpu
