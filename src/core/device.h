#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace upslope {

// A place in a device's memory.
struct Address {
  void* handle = nullptr;
  int64_t offset = 0;  // in bytes

  Address operator+(int64_t bytes) const { return {handle, offset + bytes}; }

  // For the CPU only.
  template <typename T = std::byte>
  T* host() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(handle) + offset);
  }
};

// An ordered queue of work on a device.
class Stream {
 public:
  virtual ~Stream() = default;
  // Returns once all work launched so far is done.
  virtual void synchronize() = 0;
  // Makes later work on this stream wait for the work now queued on `other`. The host does not
  // wait.
  virtual void wait_for(Stream& other) = 0;
  // Throws if a kernel met bad data, such as an index out of range. It waits for the stream only if
  // a kernel that can fault was launched.
  virtual void check_faults() = 0;

  // The host memory may be reused as soon as these return.
  virtual void write(Address to, const void* from, size_t bytes) = 0;
  virtual void read(void* to, Address from, size_t bytes) = 0;
  virtual void copy(Address to, Address from, size_t bytes) = 0;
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
  virtual std::unique_ptr<Stream> new_stream() = 0;
};

// Allocations are aligned to a cache line, which is also the widest vector.
inline constexpr int64_t kAlignment = 64;

Device& cpu_device();
inline bool is_cpu(const Device& device) { return &device == &cpu_device(); }

// Loads every driver that there is.
std::vector<Device*> all_devices();
// Loads only the driver that the name asks for.
Device& find_device(std::string_view name);

inline constexpr std::string_view kForkedDriver =
    "this process was forked after the GPU's driver had started; start workers with "
    "multiprocessing's 'spawn' method, or fork before the first use of a GPU";

// Makes a kind of device known, such as "cuda". `find` is called once; it throws if it finds none.
struct DeviceKind {
  DeviceKind(std::string name, std::vector<Device*> (*find)());
};

}  // namespace upslope
