// The few functions of NVIDIA's libraries that are used, declared here so that building needs no
// toolkit. Handles and device addresses are void*, and 0 is success.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/gpu/library.h"

namespace upslope::gpu::cuda {

#define UPSLOPE_IMPORT(name, ...) int (*name)(__VA_ARGS__) = library.get<int(__VA_ARGS__)>(#name)
#define UPSLOPE_IMPORT_IF_PRESENT(name, ...) \
  int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>(#name)

struct Driver {
  static constexpr int kOutOfMemory = 2;
  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;
  static constexpr unsigned kNonBlockingStream = 1;
  static constexpr unsigned kUntimedEvent = 2;
  static constexpr int kRelaxedCapture = 2;

  Library library{"libcuda.so.1", "install NVIDIA's driver, or give the container the GPU"};
  UPSLOPE_IMPORT(cuInit, unsigned);
  UPSLOPE_IMPORT(cuDriverGetVersion, int*);
  UPSLOPE_IMPORT(cuGetErrorString, int, const char**);
  UPSLOPE_IMPORT(cuDeviceGetCount, int*);
  UPSLOPE_IMPORT(cuDeviceGet, int*, int);
  UPSLOPE_IMPORT(cuDeviceGetName, char*, int, int);
  UPSLOPE_IMPORT(cuDeviceGetAttribute, int*, int, int);
  UPSLOPE_IMPORT(cuDeviceTotalMem_v2, size_t*, int);
  UPSLOPE_IMPORT(cuDevicePrimaryCtxRetain, void**, int);
  UPSLOPE_IMPORT(cuCtxPushCurrent_v2, void*);
  UPSLOPE_IMPORT(cuCtxPopCurrent_v2, void**);
  UPSLOPE_IMPORT(cuCtxSynchronize, void);
  UPSLOPE_IMPORT(cuMemAlloc_v2, void**, size_t);
  UPSLOPE_IMPORT(cuMemFree_v2, void*);
  UPSLOPE_IMPORT(cuMemsetD8Async, void*, unsigned char, size_t, void*);
  UPSLOPE_IMPORT(cuMemsetD32Async, void*, unsigned, size_t, void*);
  UPSLOPE_IMPORT(cuMemcpyHtoDAsync_v2, void*, const void*, size_t, void*);
  UPSLOPE_IMPORT(cuMemcpyDtoHAsync_v2, void*, void*, size_t, void*);
  UPSLOPE_IMPORT(cuMemcpyDtoDAsync_v2, void*, void*, size_t, void*);
  UPSLOPE_IMPORT(cuStreamCreate, void**, unsigned);
  UPSLOPE_IMPORT(cuStreamDestroy_v2, void*);
  UPSLOPE_IMPORT(cuStreamSynchronize, void*);
  UPSLOPE_IMPORT(cuStreamWaitEvent, void*, void*, unsigned);
  UPSLOPE_IMPORT(cuStreamBeginCapture_v2, void*, int);
  UPSLOPE_IMPORT(cuStreamEndCapture, void*, void**);
  UPSLOPE_IMPORT_IF_PRESENT(cuGraphInstantiateWithFlags, void**, void*, uint64_t);  // from 11.4
  UPSLOPE_IMPORT(cuGraphDestroy, void*);
  UPSLOPE_IMPORT(cuGraphExecDestroy, void*);
  UPSLOPE_IMPORT(cuGraphLaunch, void*, void*);
  UPSLOPE_IMPORT(cuEventCreate, void**, unsigned);
  UPSLOPE_IMPORT(cuEventDestroy_v2, void*);
  UPSLOPE_IMPORT(cuEventRecord, void*, void*);
  UPSLOPE_IMPORT(cuModuleLoadData, void**, const void*);
  UPSLOPE_IMPORT(cuModuleGetFunction, void**, void*, const char*);
  UPSLOPE_IMPORT(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                 unsigned, void*, void**, void**);
};

struct Nvrtc {
  Library library;
  UPSLOPE_IMPORT(nvrtcVersion, int*, int*);
  UPSLOPE_IMPORT(nvrtcGetNumSupportedArchs, int*);
  UPSLOPE_IMPORT(nvrtcGetSupportedArchs, int*);
  UPSLOPE_IMPORT(nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*,
                 const char* const*);
  UPSLOPE_IMPORT(nvrtcDestroyProgram, void**);
  UPSLOPE_IMPORT(nvrtcCompileProgram, void*, int, const char* const*);
  UPSLOPE_IMPORT(nvrtcGetProgramLogSize, void*, size_t*);
  UPSLOPE_IMPORT(nvrtcGetProgramLog, void*, char*);
  UPSLOPE_IMPORT(nvrtcGetCUBINSize, void*, size_t*);
  UPSLOPE_IMPORT(nvrtcGetCUBIN, void*, char*);
  UPSLOPE_IMPORT(nvrtcGetPTXSize, void*, size_t*);
  UPSLOPE_IMPORT(nvrtcGetPTX, void*, char*);
};

struct CuBlas {
  static constexpr int kAllocationFailed = 3;
  static constexpr int kCompute32 = 68;
  static constexpr int kCompute64 = 70;
  static constexpr int kDefaultAlgorithm = -1;
  static constexpr int kFullPrecisionReduction = 16;
  static constexpr size_t kWorkspaceAlignment = 256;

  Library library;
  UPSLOPE_IMPORT(cublasCreate_v2, void**);
  UPSLOPE_IMPORT(cublasSetMathMode, void*, int);
  UPSLOPE_IMPORT(cublasSetStream_v2, void*, void*);
  UPSLOPE_IMPORT(cublasSetWorkspace_v2, void*, void*, size_t);
  UPSLOPE_IMPORT(cublasGemmStridedBatchedEx, void*, int, int, int, int, int, const void*,
                 const void*, int, int, int64_t, const void*, int, int, int64_t, const void*, void*,
                 int, int, int64_t, int, int, int);
};

#undef UPSLOPE_IMPORT
#undef UPSLOPE_IMPORT_IF_PRESENT

}  // namespace upslope::gpu::cuda
