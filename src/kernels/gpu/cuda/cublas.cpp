#include "kernels/gpu/cuda/cublas.h"

#include <memory>

#include "kernels/gpu/cuda/toolkit.h"

namespace upslope::gpu::cuda {
namespace {

// As a cudaDataType.
int code_of(DType dtype) {
  if (dtype == DType::float32) return 0;
  if (dtype == DType::float64) return 1;
  return dtype == DType::float16 ? 2 : 14;
}

std::optional<CuBlas> load_cublas(int major_version) {
  for (const std::string& file : find_libraries({fmt::format("libcublas.so.{}", major_version)})) {
    try {
      // Not every release looks for this one in its own folder.
      const Library inner(
          Path(file).replace_filename(fmt::format("libcublasLt.so.{}", major_version)));
      return CuBlas{Library(file)};
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

void Blas::start() {
  library_ = load_cublas(major_version_);
  if (!library_) return;
  // A lack of memory may also show as "not initialized".
  int status = context_.attempt(library_->cublasCreate_v2, &handle_);
  if (status != 0 && context_.device.free_idle_blocks())
    status = context_.attempt(library_->cublasCreate_v2, &handle_);
  if (status == 0)
    status =
        context_.attempt(library_->cublasSetMathMode, handle_, CuBlas::kFullPrecisionReduction);
  if (status == 0) return;
  library_.reset();
  fmt::print(stderr,
             "upslope: cuBLAS cannot start on {} (error {}), so large products are slower\n",
             context_.device.name(), status);
}

bool Blas::can_multiply(DType dtype, void* stream) {
  const std::lock_guard lock(mutex_);
  if (const auto trial = trials_.find(dtype); trial != trials_.end()) return trial->second;
  if (!std::exchange(is_started_, true)) start();
  if (!library_) return false;
  constexpr int64_t kSize = 8;
  constexpr int64_t kMatrixBytes = kSize * kSize * sizeof(double);
  const Storage memory(context_.device, 2 * kMatrixBytes);
  const Storage scratch(context_.device, scratch_bytes_);
  const Gemm::Matrix input{.address = memory.address(), .stride = kSize};
  const Gemm gemm{.dtype = dtype,
                  .out_dtype = dtype,
                  .m = kSize,
                  .n = kSize,
                  .k = kSize,
                  .a = input,
                  .b = input,
                  .out = {.address = memory.address() + kMatrixBytes, .stride = kSize},
                  .scratch = scratch.address()};
  const bool works = enqueue_with_memory(gemm, stream) == 0;
  return trials_[dtype] = works;
}

// cuBLAS is column-major, so it is asked for the transpose: b' x a'.
int Blas::enqueue(const Gemm& gemm, void* stream) const {
  const Context::Scope current(context_);
  const CuBlas& blas = *library_;
  const auto call = [&]<typename T>(T one, T zero, int compute) {
    const auto& [dtype, out_dtype, batch, m, n, k, a, b, out, scratch] = gemm;
    return blas.cublasGemmStridedBatchedEx(
        handle_, b.is_transposed, a.is_transposed, n, m, k, &one, pointer_to(b.address),
        code_of(dtype), b.stride, b.batch_stride, pointer_to(a.address), code_of(dtype), a.stride,
        a.batch_stride, &zero, pointer_to(out.address), code_of(out_dtype), out.stride,
        out.batch_stride, batch, compute, CuBlas::kDefaultAlgorithm);
  };
  void* workspace = pointer_to(gemm.scratch);
  size_t workspace_bytes = scratch_bytes_;
  std::align(CuBlas::kWorkspaceAlignment, 1, workspace, workspace_bytes);
  // Setting the stream resets the workspace.
  int status = blas.cublasSetStream_v2(handle_, stream);
  if (status == 0) status = blas.cublasSetWorkspace_v2(handle_, workspace, workspace_bytes);
  if (status != 0) return status;
  return gemm.dtype == DType::float64 ? call(1.0, 0.0, CuBlas::kCompute64)
                                      : call(1.0F, 0.0F, CuBlas::kCompute32);
}

int Blas::enqueue_with_memory(const Gemm& gemm, void* stream) const {
  int status = enqueue(gemm, stream);
  if (status == CuBlas::kAllocationFailed && context_.device.free_idle_blocks())
    status = enqueue(gemm, stream);
  if (status == CuBlas::kAllocationFailed)
    fail_out_of_memory("cuBLAS cannot multiply; free tensors, or use smaller ones");
  return status;
}

void Blas::multiply(const Gemm& gemm, void* stream) {
  const std::lock_guard lock(mutex_);
  if (const int status = enqueue_with_memory(gemm, stream); status != 0)
    fail("cuBLAS cannot multiply: error {}", status);
}

}  // namespace upslope::gpu::cuda
