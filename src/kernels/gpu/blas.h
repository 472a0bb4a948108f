// Large products, by cuBLAS or CLBlast.
#pragma once

#include "kernels/kernel.h"

namespace upslope::gpu {

// Whether a matmul is large enough for the library, and of a type that it takes.
bool is_for_blas(const Operands& operands);

// Null if the operands' strides do not suit the library.
KernelPtr prepare_blas(const Operands& operands);

}  // namespace upslope::gpu
