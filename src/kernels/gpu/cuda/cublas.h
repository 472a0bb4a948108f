#pragma once

#include <map>
#include <optional>

#include "kernels/gpu/cuda/context.h"

namespace upslope::gpu::cuda {

// cuBLAS on one GPU. It starts when it is first asked for.
class Blas {
 public:
  // Each stream needs this much memory of its own; it is what NVIDIA advises from Hopper on.
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  // `major_version` is the CUDA release that suits the GPU and its driver.
  Blas(const Context& context, int major_version)
      : context_(context), major_version_(major_version) {}

  // Finds out by a trial, once for each type: a GPU may be too old for the type, or too new for
  // the library.
  bool can_multiply(DType dtype, void* stream);
  void multiply(const Gemm& gemm, void* stream, Address workspace);

 private:
  void start();
  int enqueue(const Gemm& gemm, void* stream, void* workspace, size_t workspace_bytes) const;

  const Context& context_;
  int major_version_;
  std::mutex mutex_;  // the handle holds the stream and the workspace of one call
  std::optional<CuBlas> library_;
  void* handle_ = nullptr;
  std::map<DType, bool> trials_;
};

}  // namespace upslope::gpu::cuda
