#pragma once

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

// Reads a .npy file, in C or Fortran order, and of either endianness.
Tensor read_npy(const Path& path);
// The same for one that is in memory.
Tensor parse_npy(const SharedBytes& file);

// NumPy has no bfloat16, so that is written as float32.
void write_npy(const Tensor& tensor, const Path& path);

}  // namespace upslope
