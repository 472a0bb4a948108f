// Kernels are written once, in the C that OpenCL and CUDA share. A prelude in front of each source
// defines macros and types (KERNEL, THREAD, BARRIER, f32...) for what the two spell differently.
#pragma once

#include <string>

namespace upslope::gpu {

std::string opencl_prelude();
std::string cuda_prelude();

}  // namespace upslope::gpu
