#pragma once

#include <map>

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

// Either memory order and either byte order.
Tensor read_npy(const Path& path);
// Each array of an .npz file, by name.
std::map<std::string, Tensor> read_npz(const Path& path);

// NumPy has no bfloat16, so that is written as float32.
void write_npy(const Tensor& tensor, const Path& path);

}  // namespace upslope
