// The base classes of the CUDA and OpenCL drivers. They hold what both need: a cache of freed
// memory, a cache of compiled kernels, and the flag through which a kernel reports bad data.
#pragma once

#include <mutex>
#include <set>
#include <span>
#include <unordered_map>

#include "core/large_blocks.h"
#include "core/locks.h"
#include "core/storage.h"
#include "upslope/dtype.h"

namespace upslope::gpu {

// Every kernel runs in work groups (CUDA's blocks) of this many threads.
inline constexpr int64_t kGroupSize = 256;

// What a kernel may report. It writes that to its fault flag, with four times its step's number.
enum class Fault : uint8_t { none, index, division };

struct FaultFlag {
  std::unique_ptr<Storage> memory;  // of one int32
  size_t step = 0;
  bool is_armed = false;  // a kernel was given it since it was last read
};

// A batch of row-major GEMMs: out [m, n] = a [m, k] x b [k, n]. Strides count elements.
struct Gemm {
  struct Matrix {
    Address address;
    bool is_transposed = false;
    int64_t stride = 0;  // between rows, or columns if it is transposed
    int64_t batch_stride = 0;
  };

  DType dtype = DType::float32;
  DType out_dtype = DType::float32;  // the same, or float32 for 16-bit floats
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix b;
  Matrix out;
  Address scratch;  // of the device's blas_scratch_bytes()
};

class GpuDevice;

class GpuStream : public Stream {
 public:
  explicit GpuStream(GpuDevice& device) : device_(device) {}

  // A kernel's arguments are a block of bytes, and then buffers.
  virtual void launch(void* kernel, int64_t groups, std::span<const std::byte> block,
                      std::span<void*> buffers) = 0;
  // By cuBLAS or CLBlast. The device must have has_blas() for the type.
  virtual void run_gemm(const Gemm& gemm) = 0;

  // For a kernel that can fault. The next take_fault then reads the flag back.
  const FaultFlag& arm_fault_flag();
  void mark_step(size_t step) override { fault_flag().step = step; }
  std::optional<KernelFault> take_fault() override;
  Replay record(FunctionRef<void()> work) override;

  // For the default stream, which many threads use at once. Each then has a fault flag of its own.
  void share() { is_shared_ = true; }

 protected:
  // If it is_inherited(), a destructor must not call the driver.
  GpuDevice& device() const { return device_; }
  // As record(), for the launches alone.
  virtual Replay capture(FunctionRef<void()> work) = 0;

 private:
  FaultFlag& fault_flag();

  GpuDevice& device_;
  bool is_shared_ = false;
  FaultFlag flag_;
};

class GpuDevice : public Device {
 public:
  // Freed blocks are reused without waiting for the device. That is safe for work on the default
  // stream. Any other stream must first wait for that one, and that one for it before its blocks
  // are freed.
  void* allocate(size_t bytes) override;
  void release(void* handle) noexcept override;
  void empty_cache() override { free_idle_blocks(); }
  // False if there were none.
  bool free_idle_blocks();
  Stream& default_stream() override;

  // Compiles a source once, and caches it on disk. It must define the kernel `run`; the driver puts
  // its prelude in front. Null if the device cannot run it in groups of kGroupSize.
  void* kernel_for(const std::string& source);

  // Whether this process was forked from the one that started the driver. The driver's threads are
  // then gone, and it or we may hold locks, so the device can no longer be used.
  bool is_inherited() const { return fork_count() != found_at_fork_; }

  virtual bool has_float64() const = 0;
  virtual bool has_blas(DType dtype) = 0;
  virtual size_t blas_scratch_bytes() const { return 0; }

 protected:
  void refuse_if_inherited() const;

  virtual size_t max_block_bytes() const { return memory_bytes(); }
  // Null if the memory is exhausted. Any other failure throws.
  virtual void* allocate_block(size_t bytes) = 0;
  virtual void free_block(void* handle) = 0;
  // Describes all that affects a compiled kernel besides its source, as a key for the disk cache.
  virtual std::string compiler_identity() const = 0;
  virtual std::string compile(const std::string& source) = 0;
  // Null if the kernel does not fit a group. Throws if the driver refuses the binary.
  virtual void* load(const std::string& binary) = 0;

 private:
  // Both need the lock.
  void drop_block(void* handle);
  bool drop_idle_blocks();

  int found_at_fork_ = fork_count();

  std::mutex memory_mutex_;
  std::unordered_map<void*, size_t> block_sizes_;
  // The lowest handle of a size goes first, so that a loop meets the same addresses each time, and
  // can replay what it recorded.
  std::set<std::pair<size_t, void*>> idle_blocks_;
  size_t held_bytes_ = 0;
  LargeBlocks large_blocks_;

  std::mutex kernels_mutex_;
  std::unordered_map<std::string, void*> kernels_;

  std::mutex stream_mutex_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace upslope::gpu
