// A stand-in for cuBLAS. It does multiply, by the definition in cuBLAS's manual, so that a mistake
// in a transposition, a stride or a type shows in the result.
#include <library_types.h>

#include <bit>
#include <cmath>
#include <cstdint>

#include "stand_in.h"

namespace {

constexpr int kNotInitialized = 1;
constexpr int kInvalidValue = 7;
constexpr int kNotSupported = 15;

struct Handle {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  stand_in::Range workspace;
};

// A batch of column-major matrices.
struct Matrices {
  CUdeviceptr start;
  cudaDataType type;
  int64_t leading;
  int64_t stride;
  bool is_transposed = false;

  size_t item_size() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  int64_t index(int64_t batch, int64_t row, int64_t column) const {
    return batch * stride + (is_transposed ? column + row * leading : row + column * leading);
  }
  stand_in::Range range(int64_t batch, int64_t rows, int64_t columns) const {
    return {start, (index(batch - 1, rows - 1, columns - 1) + 1) * item_size()};
  }
};

// Numbers that are not normal in float16 count as 0. The tests keep to small integers.
double load(const char* memory, cudaDataType type, int64_t index) {
  if (type == CUDA_R_64F) return reinterpret_cast<const double*>(memory)[index];
  if (type == CUDA_R_32F) return reinterpret_cast<const float*>(memory)[index];
  const uint32_t bits = reinterpret_cast<const uint16_t*>(memory)[index];
  if (type == CUDA_R_16BF) return std::bit_cast<float>(bits << 16);
  if ((bits & 0x7c00) == 0) return 0;
  return std::bit_cast<float>((bits & 0x8000) << 16 | (((bits & 0x7fff) << 13) + (112 << 23)));
}

void store(char* memory, cudaDataType type, int64_t index, double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (type == CUDA_R_64F) {
    reinterpret_cast<double*>(memory)[index] = value;
  } else if (type == CUDA_R_32F) {
    reinterpret_cast<uint32_t*>(memory)[index] = bits;
  } else {
    const uint32_t half =
        value == 0 ? 0 : (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) - (112 << 23)) >> 13);
    reinterpret_cast<uint16_t*>(memory)[index] = type == CUDA_R_16BF ? bits >> 16 : half;
  }
}

CUcontext current_context() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) {
  if (const int injected = stand_in::enter(__func__); injected != 0) return injected;
  if (current_context() == nullptr) return kNotInitialized;
  *handle = new Handle{current_context()};
  return 0;
}

int cublasSetMathMode(Handle*, int) { return stand_in::enter(__func__); }

int cublasSetStream_v2(Handle* handle, CUstream stream) {
  *handle = {handle->context, stream};
  return 0;
}

int cublasSetWorkspace_v2(Handle* handle, CUdeviceptr workspace, size_t bytes) {
  handle->workspace = {workspace, bytes};
  return workspace % 256 == 0 ? 0 : kInvalidValue;
}

int cublasGemmStridedBatchedEx(Handle* handle, int transposes_a, int transposes_b, int m, int n,
                               int k, const void* alpha, CUdeviceptr a, cudaDataType a_type,
                               int lda, int64_t a_stride, CUdeviceptr b, cudaDataType b_type,
                               int ldb, int64_t b_stride, const void* beta, CUdeviceptr c,
                               cudaDataType c_type, int ldc, int64_t c_stride, int batch,
                               int compute, int /*algorithm*/) {
  if (const int injected = stand_in::enter(__func__); injected != 0) return injected;
  const cudaDataType scalar = a_type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
  if (a_type != b_type || (c_type != a_type && c_type != scalar) ||
      compute != (scalar == CUDA_R_64F ? 70 : 68)) {
    return kNotSupported;
  }
  if (handle->context != current_context() || lda < (transposes_a != 0 ? k : m) ||
      ldb < (transposes_b != 0 ? n : k) || ldc < m ||
      load(static_cast<const char*>(alpha), scalar, 0) != 1 ||
      load(static_cast<const char*>(beta), scalar, 0) != 0) {
    return kInvalidValue;
  }
  const Matrices left{a, a_type, lda, a_stride, transposes_a != 0};
  const Matrices right{b, b_type, ldb, b_stride, transposes_b != 0};
  const Matrices out{c, c_type, ldc, c_stride};
  const auto multiply = [=] {
    const char* const x = stand_in::memory_at(a);
    const char* const y = stand_in::memory_at(b);
    char* const z = stand_in::memory_at(c);
    for (int64_t at = 0; at < int64_t{batch} * m * n; ++at) {
      const int64_t matrix = at / m / n;
      const int64_t row = at % m;
      const int64_t column = at / m % n;
      double sum = 0;
      for (int i = 0; i < k; ++i) {
        sum += load(x, a_type, left.index(matrix, row, i)) *
               load(y, b_type, right.index(matrix, i, column));
      }
      store(z, c_type, out.index(matrix, row, column), sum);
    }
  };
  const auto ranges = {left.range(batch, m, k), right.range(batch, k, n), out.range(batch, m, n),
                       handle->workspace};
  return stand_in::enqueue(handle->stream, ranges, multiply) == CUDA_SUCCESS ? 0 : kInvalidValue;
}

}  // extern "C"
