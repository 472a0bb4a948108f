// The few functions of NVIDIA's libraries that are used, declared here so that building needs no
// toolkit. Handles and device addresses are void*, and 0 is success.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/gpu/library.h"

namespace upslope::gpu {

#define UPSLOPE_IMPORT(name, ...) int (*name)(__VA_ARGS__) = library.get<int(__VA_ARGS__)>(#name)

struct CudaDriver {
  static constexpr int kOutOfMemory = 2;
  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;
  static constexpr unsigned kNonBlockingStream = 1;
  static constexpr unsigned kUntimedEvent = 2;

  Library library{{"libcuda.so.1"}, "install NVIDIA's driver"};
  UPSLOPE_IMPORT(cuInit, unsigned);
  UPSLOPE_IMPORT(cuGetErrorString, int, const char**);
  UPSLOPE_IMPORT(cuDeviceGetCount, int*);
  UPSLOPE_IMPORT(cuDeviceGet, int*, int);
  UPSLOPE_IMPORT(cuDeviceGetName, char*, int, int);
  UPSLOPE_IMPORT(cuDeviceGetAttribute, int*, int, int);
  UPSLOPE_IMPORT(cuDeviceTotalMem_v2, size_t*, int);
  UPSLOPE_IMPORT(cuDevicePrimaryCtxRetain, void**, int);
  UPSLOPE_IMPORT(cuCtxSetCurrent, void*);
  UPSLOPE_IMPORT(cuMemAlloc_v2, void**, size_t);
  UPSLOPE_IMPORT(cuMemFree_v2, void*);
  UPSLOPE_IMPORT(cuMemcpyHtoDAsync_v2, void*, const void*, size_t, void*);
  UPSLOPE_IMPORT(cuMemcpyDtoHAsync_v2, void*, void*, size_t, void*);
  UPSLOPE_IMPORT(cuMemcpyDtoDAsync_v2, void*, void*, size_t, void*);
  UPSLOPE_IMPORT(cuStreamCreate, void**, unsigned);
  UPSLOPE_IMPORT(cuStreamDestroy_v2, void*);
  UPSLOPE_IMPORT(cuStreamSynchronize, void*);
  UPSLOPE_IMPORT(cuStreamWaitEvent, void*, void*, unsigned);
  UPSLOPE_IMPORT(cuEventCreate, void**, unsigned);
  UPSLOPE_IMPORT(cuEventDestroy_v2, void*);
  UPSLOPE_IMPORT(cuEventRecord, void*, void*);
  UPSLOPE_IMPORT(cuModuleLoadData, void**, const void*);
  UPSLOPE_IMPORT(cuModuleGetFunction, void**, void*, const char*);
  UPSLOPE_IMPORT(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                 unsigned, void*, void**, void**);
};

struct Nvrtc {
  Library library{
      {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"},
      "install the CUDA toolkit, or put its libraries in LD_LIBRARY_PATH"};
  UPSLOPE_IMPORT(nvrtcVersion, int*, int*);
  UPSLOPE_IMPORT(nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*,
                 const char* const*);
  UPSLOPE_IMPORT(nvrtcDestroyProgram, void**);
  UPSLOPE_IMPORT(nvrtcCompileProgram, void*, int, const char* const*);
  UPSLOPE_IMPORT(nvrtcGetProgramLogSize, void*, size_t*);
  UPSLOPE_IMPORT(nvrtcGetProgramLog, void*, char*);
  UPSLOPE_IMPORT(nvrtcGetCUBINSize, void*, size_t*);
  UPSLOPE_IMPORT(nvrtcGetCUBIN, void*, char*);
};

struct CuBlas {
  Library library{
      {"libcublas.so", "libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so"},
      "install the CUDA toolkit"};
  UPSLOPE_IMPORT(cublasCreate_v2, void**);
  UPSLOPE_IMPORT(cublasDestroy_v2, void*);
  UPSLOPE_IMPORT(cublasSetStream_v2, void*, void*);
  UPSLOPE_IMPORT(cublasSgemmStridedBatched, void*, int, int, int, int, int, const void*,
                 const void*, int, int64_t, const void*, int, int64_t, const void*, void*, int,
                 int64_t, int);
  UPSLOPE_IMPORT(cublasDgemmStridedBatched, void*, int, int, int, int, int, const void*,
                 const void*, int, int64_t, const void*, int, int64_t, const void*, void*, int,
                 int64_t, int);
};

#undef UPSLOPE_IMPORT

}  // namespace upslope::gpu
