// Elementwise launches, for kernels that are made of several.
#pragma once

#include "kernels/gpu/source.h"

namespace upslope::gpu {

// The inputs must broadcast to the output, and may include it.
std::optional<Dispatch> dispatch_program(const Operands& operands, const Program& program,
                                         DType compute, const std::vector<Operand>& inputs,
                                         const Operand& output);

// Copies, broadcasting and converting.
std::optional<Dispatch> dispatch_copy(const Operands& operands, const Operand& from,
                                      const Operand& to);

// The type whose bits a plain copy moves, so that all types of one size share a kernel.
DType bits_type(DType dtype);

}  // namespace upslope::gpu
