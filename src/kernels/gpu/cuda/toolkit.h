// Where NVIDIA's libraries may be: in pip's packages, in a conda environment, or in a toolkit.
#pragma once

#include <string>
#include <vector>

namespace upslope::gpu::cuda {

// The folders in which Python looks for packages. Call it before any device is used.
void set_package_folders(std::vector<std::string> folders);

// The files of that name, in the order in which to try them. One entry is the bare name, for the
// loader to look up. UPSLOPE_CUDA_PATH replaces the search by a list of folders.
std::vector<std::string> find_libraries(const std::vector<std::string>& names);

}  // namespace upslope::gpu::cuda
