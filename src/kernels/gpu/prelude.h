// Kernels are written once, in the C that OpenCL and CUDA share. A prelude in front of each source
// defines macros and types (KERNEL, THREAD, BARRIER, f32...) for what the two spell differently.
#pragma once

#include <string>

namespace upslope::gpu {

std::string opencl_prelude();
std::string cuda_prelude();

// Compiles with NVRTC, which needs no GPU. `architecture` is the number in sm_90.
std::string compile_for_cuda(const std::string& source, int architecture);

}  // namespace upslope::gpu
