// Large GEMMs, by cuBLAS or CLBlast.
#pragma once

#include "kernels/kernel.h"

namespace upslope::gpu {

// Whether a matmul is large enough for the library, and of a type that it takes.
bool is_for_blas(const Operands& operands);

// Multiplies a launch's first two inputs into its first output. Null if their strides do not suit
// the library. The output of 16-bit floats may be float32.
KernelPtr prepare_blas(const Device& gpu, const Layout& left, const Layout& right,
                       const Layout& output);

}  // namespace upslope::gpu
