#pragma once

#include <map>

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

// Reads a .npy file, in C or Fortran order, and of either endianness.
Tensor read_npy(const Path& path);
// Reads every array of an .npz file, by name.
std::map<std::string, Tensor> read_npz(const Path& path);

// NumPy has no bfloat16, so that is written as float32.
void write_npy(const Tensor& tensor, const Path& path);

}  // namespace upslope
