#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace upslope {

// An ordered queue of work on a device.
class Stream {
 public:
  virtual ~Stream() = default;
  // Returns once all work launched so far is done.
  virtual void synchronize() = 0;
};

// Somewhere that memory lives and kernels run. Devices last as long as the process.
class Device {
 public:
  virtual ~Device() = default;

  // What users call it, such as "cpu".
  virtual std::string name() const = 0;
  // What it is, such as the processor's model.
  virtual std::string hardware() const = 0;
  virtual size_t memory_bytes() const = 0;

  // The handle is opaque to all but the device's own kernels; on the CPU it is the address.
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* handle) noexcept = 0;

  virtual Stream& default_stream() = 0;
};

// Allocations are aligned to a cache line, which is also the widest vector.
inline constexpr int64_t kAlignment = 64;

Device& cpu_device();
std::vector<Device*> all_devices();
Device& find_device(std::string_view name);

}  // namespace upslope
