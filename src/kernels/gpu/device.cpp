#include "kernels/gpu/device.h"

#include <bit>

#include "core/error.h"
#include "core/shape.h"
#include "core/shortcuts.h"
#include "kernels/gpu/kernel_cache.h"

namespace upslope::gpu {
namespace {

constexpr int32_t kNoFault = 0;

// Rounds up to one of eight sizes for each power of two, so that at most an eighth is wasted.
size_t size_class_of(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 512);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

}  // namespace

FaultFlag& GpuStream::fault_flag() {
  if (!is_shared_) return flag_;
  thread_local std::unordered_map<const GpuStream*, FaultFlag> flags;
  return flags[this];
}

const FaultFlag& GpuStream::arm_fault_flag() {
  FaultFlag& flag = fault_flag();
  if (!flag.memory) {
    auto memory = std::make_unique<Storage>(device_, sizeof(kNoFault));
    if (!is_shared_) wait_for(device_.default_stream());  // where the memory may have been in use
    write(memory->address(), &kNoFault, sizeof(kNoFault));
    flag.memory = std::move(memory);
  }
  flag.is_armed = true;
  return flag;
}

std::optional<KernelFault> GpuStream::take_fault() {
  FaultFlag& flag = fault_flag();
  if (!std::exchange(flag.is_armed, false)) return std::nullopt;
  int32_t report = kNoFault;
  read(&report, flag.memory->address(), sizeof(report));
  if (report == kNoFault) return std::nullopt;
  write(flag.memory->address(), &kNoFault, sizeof(kNoFault));
  return KernelFault{.message = static_cast<Fault>(report % 4) == Fault::division
                                    ? "integer division by zero"
                                    : "an index is out of range; run it on the cpu to see which",
                     .step = static_cast<size_t>(report / 4)};
}

Stream::Replay GpuStream::record(FunctionRef<void()> work) {
  if (!is_enabled(Shortcut::gpu_graphs)) return {};
  Replay launches = capture(work);
  if (!launches || !fault_flag().is_armed) return launches;
  return [this, launches = std::move(launches)] {
    arm_fault_flag();
    launches();
  };
}

void GpuDevice::refuse_if_inherited() const {
  if (is_inherited()) fail("{} cannot be used: {}", name(), kForkedDriver);
}

void GpuDevice::drop_block(void* handle) {
  free_block(handle);
  held_bytes_ -= block_sizes_.extract(handle).mapped();
}

bool GpuDevice::drop_idle_blocks() {
  for (const auto& [size, handle] : idle_blocks_) drop_block(handle);
  return !std::exchange(idle_blocks_, {}).empty();
}

bool GpuDevice::free_idle_blocks() {
  if (is_inherited()) return false;
  const std::lock_guard lock(memory_mutex_);
  return drop_idle_blocks();
}

void* GpuDevice::allocate(size_t bytes) {
  refuse_if_inherited();
  const size_t max_bytes = max_block_bytes();
  if (bytes > max_bytes) {
    fail_out_of_memory(
        "cannot allocate {} bytes on {}, whose largest block is {}; use smaller tensors", bytes,
        name(), max_bytes);
  }
  const size_t size = std::min(size_class_of(bytes), max_bytes);
  const std::lock_guard lock(memory_mutex_);
  if (const auto idle = idle_blocks_.lower_bound({size, nullptr});
      idle != idle_blocks_.end() && idle->first == size) {
    return idle_blocks_.extract(idle).value().second;
  }
  // Some drivers allocate more memory than the device has, and fail only when it is used.
  const auto try_to_allocate = [&] {
    return size <= memory_bytes() - held_bytes_ ? allocate_block(size) : nullptr;
  };
  void* handle = try_to_allocate();
  if (handle == nullptr && drop_idle_blocks()) handle = try_to_allocate();
  if (handle == nullptr) {
    fail_out_of_memory(
        "cannot allocate {} bytes on {}, which has {} with {} in use by Upslope; free "
        "tensors, or use smaller ones",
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

// Not through call_once, which in some C++ libraries hangs after an exception.
Stream& GpuDevice::default_stream() {
  refuse_if_inherited();
  const std::lock_guard lock(stream_mutex_);
  if (!stream_) {
    stream_ = new_stream();
    static_cast<GpuStream&>(*stream_).share();
  }
  return *stream_;
}

void* GpuDevice::kernel_for(const std::string& source) {
  refuse_if_inherited();
  const std::lock_guard lock(kernels_mutex_);
  if (const auto known = kernels_.find(source); known != kernels_.end()) return known->second;
  const CacheEntry entry(compiler_identity(), source);
  const auto keep = [&](void* kernel) { return kernels_[source] = kernel; };
  try {
    if (const auto binary = entry.read()) return keep(load(*binary));
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another driver may have made that file
  }
  const std::string binary = compile(source);
  void* const kernel = keep(load(binary));
  entry.write(binary);
  return kernel;
}

}  // namespace upslope::gpu
