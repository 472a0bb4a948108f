#pragma once

#include "kernels/gpu/cuda/context.h"
#include "kernels/gpu/cuda/cublas.h"

namespace upslope::gpu::cuda {

class CudaStream final : public GpuStream {
 public:
  CudaStream(const Context& context, Blas& blas);
  ~CudaStream() override;

  void* handle() const { return stream_; }

  void synchronize() override;
  void wait_for(Stream& other) override;
  void write(Address to, const void* from, size_t bytes) override;
  void read(void* to, Address from, size_t bytes) override;
  void copy(Address to, Address from, size_t bytes) override;
  void launch(void* kernel, int64_t groups, std::span<const std::byte> block,
              std::span<void*> buffers) override;
  void run_gemm(const Gemm& gemm) override { blas_.multiply(gemm, stream_); }

 private:
  // As a CUDA graph.
  Replay capture(FunctionRef<void()> work) override;

  const Context& context_;
  Blas& blas_;
  void* stream_ = nullptr;
};

}  // namespace upslope::gpu::cuda
