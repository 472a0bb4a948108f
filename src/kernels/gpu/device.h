// The base classes of the CUDA and OpenCL drivers. They hold what both need: a cache of freed
// memory, a cache of compiled kernels, and the flag through which a kernel reports bad data.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>
#include <unordered_map>

#include "core/large_blocks.h"
#include "core/locks.h"
#include "core/storage.h"
#include "upslope/dtype.h"

namespace upslope::gpu {

// Every kernel runs in work groups (CUDA's blocks) of this many threads.
inline constexpr int64_t kGroupSize = 256;

// What a kernel may write to its stream's fault flag.
enum class Fault : uint8_t { none, index, division };

// A batch of row-major GEMMs: out [m, n] = a [m, k] x b [k, n]. Strides count elements.
struct Gemm {
  struct Matrix {
    Address address;
    bool is_transposed = false;
    int64_t stride = 0;  // between rows, or columns if it is transposed
    int64_t batch_stride = 0;
  };

  DType dtype = DType::float32;
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix b;
  Matrix out;
};

class GpuDevice;

class GpuStream : public Stream {
 public:
  explicit GpuStream(GpuDevice& device);

  // A kernel's arguments are a block of bytes, and then buffers.
  virtual void launch(void* kernel, int64_t groups, std::span<const std::byte> block,
                      std::span<void*> buffers) = 0;
  // By cuBLAS or CLBlast. The device must have has_blas().
  virtual void run_gemm(const Gemm& gemm) = 0;

  // The buffer that a kernel writes its Fault to. The next check_faults then reads it back.
  void* fault_flag();
  void check_faults() override;

 protected:
  // GpuDevice::is_inherited. If it is true, a destructor must not call the driver.
  bool is_inherited() const;

 private:
  Storage flag_;
  std::once_flag is_cleared_;
  std::atomic<bool> may_have_faulted_ = false;
};

class GpuDevice : public Device {
 public:
  // Freed blocks are reused without waiting for the device. That is safe for work on the default
  // stream. Any other stream must first wait for that one, and be synchronized before its blocks
  // are freed.
  void* allocate(size_t bytes) override;
  void release(void* handle) noexcept override;
  Stream& default_stream() override;

  // Compiles a source once, and caches it on disk. It must define the kernel `run`; the driver puts
  // its prelude in front.
  void* kernel_for(const std::string& source);

  // Whether this process was forked from the one that started the driver. The driver's threads are
  // then gone, and it or we may hold locks, so the device can no longer be used.
  bool is_inherited() const { return fork_count() != found_at_fork_; }

  virtual bool has_float64() const = 0;
  virtual bool has_blas() const = 0;

 protected:
  void refuse_if_inherited() const;

  // Null if the memory is exhausted.
  virtual void* allocate_block(size_t bytes) = 0;
  virtual void free_block(void* handle) = 0;
  // Describes all that affects a compiled kernel besides its source, as a key for the disk cache.
  virtual std::string compiler_identity() const = 0;
  virtual std::string compile(const std::string& source) = 0;
  // Null if the driver refuses the binary.
  virtual void* load(const std::string& binary) = 0;

 private:
  void drop_block(void* handle);

  int found_at_fork_ = fork_count();

  std::mutex memory_mutex_;
  std::unordered_map<void*, size_t> block_sizes_;
  std::multimap<size_t, void*> idle_blocks_;
  size_t held_bytes_ = 0;
  LargeBlocks large_blocks_;

  std::mutex kernels_mutex_;
  std::unordered_map<std::string, void*> kernels_;

  std::once_flag has_stream_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace upslope::gpu
