// Kernels are written once, in words that each driver's prelude defines.
#pragma once

#include <string>

namespace upslope::gpu {

std::string opencl_prelude();
std::string cuda_prelude();

// By NVRTC, which needs no GPU. `architecture` is such as 90.
std::string compile_for_cuda(const std::string& source, int architecture);

}  // namespace upslope::gpu
