#pragma once

#include <map>

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

// Reads every array of an .npz file, by name.
std::map<std::string, Tensor> read_npz(const Path& path);

}  // namespace upslope
