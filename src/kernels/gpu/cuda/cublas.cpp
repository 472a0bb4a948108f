#include "kernels/gpu/cuda/cublas.h"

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
  constexpr int64_t kSize = 8;
  constexpr int64_t kMatrixBytes = kSize * kSize * sizeof(double);
  constexpr size_t kTrialWorkspaceBytes = 64 << 10;
  const Storage memory(context_.device, 2 * kMatrixBytes + kTrialWorkspaceBytes);
  if (trials_.empty()) start();
  const Gemm::Matrix input{.address = memory.address(), .stride = kSize};
  const Gemm gemm{.dtype = dtype,
                  .out_dtype = dtype,
                  .m = kSize,
                  .n = kSize,
                  .k = kSize,
                  .a = input,
                  .b = input,
                  .out = {.address = memory.address() + kMatrixBytes, .stride = kSize}};
  return trials_[dtype] =
             library_ && enqueue(gemm, stream, pointer_to(memory.address() + 2 * kMatrixBytes),
                                 kTrialWorkspaceBytes) == 0;
}

// cuBLAS is column-major, so it is asked for the transpose: b' x a'.
int Blas::enqueue(const Gemm& gemm, void* stream, void* workspace, size_t workspace_bytes) const {
  const Context::Scope current(context_);
  const CuBlas& blas = *library_;
  const auto call = [&]<typename T>(T one, T zero, int compute) {
    const auto& [dtype, out_dtype, batch, m, n, k, a, b, out] = gemm;
    return blas.cublasGemmStridedBatchedEx(
        handle_, b.is_transposed, a.is_transposed, n, m, k, &one, pointer_to(b.address),
        code_of(dtype), b.stride, b.batch_stride, pointer_to(a.address), code_of(dtype), a.stride,
        a.batch_stride, &zero, pointer_to(out.address), code_of(out_dtype), out.stride,
        out.batch_stride, batch, compute, CuBlas::kDefaultAlgorithm);
  };
  // Setting the stream resets the workspace.
  int status = blas.cublasSetStream_v2(handle_, stream);
  if (status == 0) status = blas.cublasSetWorkspace_v2(handle_, workspace, workspace_bytes);
  if (status != 0) return status;
  return gemm.dtype == DType::float64 ? call(1.0, 0.0, CuBlas::kCompute64)
                                      : call(1.0F, 0.0F, CuBlas::kCompute32);
}

void Blas::multiply(const Gemm& gemm, void* stream, Address workspace) {
  const std::lock_guard lock(mutex_);
  int status = enqueue(gemm, stream, pointer_to(workspace), kWorkspaceBytes);
  if (status == CuBlas::kAllocationFailed && context_.device.free_idle_blocks())
    status = enqueue(gemm, stream, pointer_to(workspace), kWorkspaceBytes);
  if (status == CuBlas::kAllocationFailed)
    fail_out_of_memory("cuBLAS cannot multiply; free tensors, or use smaller ones");
  if (status != 0) fail("cuBLAS cannot multiply: error {}", status);
}

}  // namespace upslope::gpu::cuda
