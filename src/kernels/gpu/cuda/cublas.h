#pragma once

#include <map>
#include <optional>

#include "kernels/gpu/cuda/context.h"

namespace upslope::gpu::cuda {

// cuBLAS on one GPU. It starts when it is first asked for.
class Blas {
 public:
  // `major_version` is the CUDA release that suits the GPU and its driver. Each product brings
  // `scratch_bytes` of its own, since graphs on two streams could not share cuBLAS's workspace.
  Blas(const Context& context, int major_version, size_t scratch_bytes)
      : context_(context), major_version_(major_version), scratch_bytes_(scratch_bytes) {}

  // Finds out by a trial, once for each type: a GPU may be too old for the type, or too new for
  // the library.
  bool can_multiply(DType dtype, void* stream);
  void multiply(const Gemm& gemm, void* stream);

 private:
  void start();
  // Both return cuBLAS's status. The second throws if memory is lacking even without the cache.
  int enqueue(const Gemm& gemm, void* stream) const;
  int enqueue_with_memory(const Gemm& gemm, void* stream) const;

  const Context& context_;
  int major_version_;
  size_t scratch_bytes_;
  std::mutex mutex_;  // the handle holds the stream and the workspace of one call
  bool is_started_ = false;
  std::optional<CuBlas> library_;
  void* handle_ = nullptr;
  std::map<DType, bool> trials_;
};

}  // namespace upslope::gpu::cuda
