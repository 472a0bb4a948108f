#include "kernels/gpu/device.h"

#include <bit>

#include "core/error.h"
#include "core/shape.h"
#include "kernels/gpu/kernel_cache.h"

namespace upslope::gpu {
namespace {

// Rounds up to one of eight sizes for each power of two, so that at most an eighth is wasted.
size_t size_class_of(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 512);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

}  // namespace

GpuStream::GpuStream(GpuDevice& device) : flag_(device, sizeof(int32_t)) {}

bool GpuStream::is_inherited() const {
  return static_cast<const GpuDevice&>(flag_.device()).is_inherited();
}

void* GpuStream::fault_flag() {
  std::call_once(is_cleared_, [&] {
    const int32_t none = 0;
    write(flag_.address(), &none, sizeof(none));
  });
  may_have_faulted_ = true;
  return flag_.address().handle;
}

void GpuStream::check_faults() {
  if (!may_have_faulted_.exchange(false)) return;
  int32_t fault = 0;
  read(&fault, flag_.address(), sizeof(fault));
  if (fault == 0) return;
  const int32_t none = 0;
  write(flag_.address(), &none, sizeof(none));
  if (fault == static_cast<int32_t>(Fault::division)) fail("integer division by zero");
  fail("an index is out of range; run it on the cpu to see which");
}

void GpuDevice::refuse_if_inherited() const {
  if (is_inherited()) fail("{} cannot be used: {}", name(), kForkedDriver);
}

void GpuDevice::drop_block(void* handle) {
  free_block(handle);
  held_bytes_ -= block_sizes_.extract(handle).mapped();
}

void* GpuDevice::allocate(size_t bytes) {
  refuse_if_inherited();
  const size_t size = size_class_of(bytes);
  const std::lock_guard lock(memory_mutex_);
  if (const auto idle = idle_blocks_.extract(size)) return idle.mapped();
  // Some drivers allocate more memory than the device has, and fail only when it is used.
  const auto try_to_allocate = [&] {
    return size <= memory_bytes() - held_bytes_ ? allocate_block(size) : nullptr;
  };
  void* handle = try_to_allocate();
  if (handle == nullptr) {
    for (const auto& [idle_size, idle] : std::exchange(idle_blocks_, {})) drop_block(idle);
    handle = try_to_allocate();
  }
  if (handle == nullptr) {
    fail_out_of_memory(
        "cannot allocate {} bytes on {}, which has {} with {} in use; free tensors, "
        "or use smaller ones",
        bytes, name(), memory_bytes(), held_bytes_);
  }
  held_bytes_ += size;
  block_sizes_[handle] = size;
  return handle;
}

void GpuDevice::release(void* handle) noexcept {
  if (is_inherited()) return;
  const std::lock_guard lock(memory_mutex_);
  const size_t size = block_sizes_[handle];
  if (large_blocks_.is_worth_keeping(size)) {
    idle_blocks_.emplace(size, handle);
  } else {
    drop_block(handle);
  }
}

Stream& GpuDevice::default_stream() {
  refuse_if_inherited();
  std::call_once(has_stream_, [&] { stream_ = new_stream(); });
  return *stream_;
}

void* GpuDevice::kernel_for(const std::string& source) {
  refuse_if_inherited();
  const std::lock_guard lock(kernels_mutex_);
  void*& kernel = kernels_[source];
  if (kernel != nullptr) return kernel;
  const CacheEntry entry(compiler_identity(), source);
  if (const auto binary = entry.read()) kernel = load(*binary);
  if (kernel != nullptr) return kernel;
  const std::string binary = compile(source);
  kernel = load(binary);
  if (kernel == nullptr)
    fail("{} refuses a kernel that its own compiler made; update the driver", name());
  entry.write(binary);
  return kernel;
}

}  // namespace upslope::gpu
