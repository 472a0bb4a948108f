#pragma once

#include "kernels/gpu/source.h"

namespace upslope::gpu {

// Copies, broadcasting and converting.
std::optional<Dispatch> dispatch_copy(const Operands& operands, const Operand& from,
                                      const Operand& to);

// The type whose bits a plain copy moves, so that all types of one size share a kernel.
DType bits_type(DType dtype);

}  // namespace upslope::gpu
