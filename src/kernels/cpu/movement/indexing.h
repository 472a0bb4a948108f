#pragma once

#include <vector>

#include "kernels/combine.h"
#include "kernels/kernel.h"

namespace upslope::cpu {

// In these, each int64 index tensor picks along one leading axis of the source. They broadcast
// together, negative entries count from the end, and an entry out of range throws.

// Inputs: the source, then the indices. The output is [index shape..., other axes...].
KernelPtr prepare_gather(const Operands& operands);

// Inputs: the source, values shaped as a gather would be, then the indices. The output is the
// source with the values written, or added, in order.
KernelPtr prepare_scatter(const Operands& operands, Combine combine);

// The two below write to the source.

// A scatter with no output. If it throws, it has written nothing.
KernelPtr prepare_scatter_in_place(const Layouts& inputs, Combine combine);

// A gather that leaves zeros behind. Of the picks that name one place, the last gets its value.
KernelPtr prepare_take(const Operands& operands);

// No inputs. The output is contiguous int64.
KernelPtr prepare_integers(std::vector<int64_t> values);
KernelPtr prepare_iota(int64_t count);

}  // namespace upslope::cpu
