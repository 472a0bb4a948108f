#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"

namespace upslope {

// A place in a device's memory.
struct Address {
  void* handle = nullptr;
  int64_t offset = 0;  // in bytes

  Address operator+(int64_t bytes) const { return {handle, offset + bytes}; }
  bool operator==(const Address&) const = default;

  // For the CPU only.
  template <typename T = std::byte>
  T* host() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(handle) + offset);
  }
};

// Bad data that a GPU's kernel met, such as an index out of range.
struct KernelFault {
  const char* message = "";
  size_t step = 0;  // as Stream::mark_step had it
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

  // Numbers the work that this thread queues next.
  virtual void mark_step(size_t /*step*/) {}
  // The first fault of this thread's work since it last asked. It waits for the stream only if a
  // kernel that can fault was launched.
  virtual std::optional<KernelFault> take_fault() { return std::nullopt; }
  // Throws that fault.
  void check_faults() {
    if (const std::optional<KernelFault> fault = take_fault()) throw_fault(*fault);
  }

  // Notes the kernels that `work` launches, without running them, and returns a function that
  // queues them all. That is empty if the stream cannot record, and must not outlive the stream.
  using Replay = std::function<void()>;
  virtual Replay record(FunctionRef<void()> /*work*/) { return {}; }

  // The host memory may be reused as soon as these return.
  virtual void write(Address to, const void* from, size_t bytes) = 0;
  virtual void read(void* to, Address from, size_t bytes) = 0;
  virtual void copy(Address to, Address from, size_t bytes) = 0;

 private:
  [[noreturn]] static void throw_fault(const KernelFault& fault);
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
  // Hands the freed memory that is kept for reuse back to the system.
  virtual void empty_cache() {}

  virtual Stream& default_stream() = 0;
  virtual std::unique_ptr<Stream> new_stream() = 0;
};

// Allocations are aligned to a cache line, which is also the widest vector.
inline constexpr int64_t kAlignment = 64;

Device& cpu_device();
inline bool is_cpu(const Device& device) { return &device == &cpu_device(); }

// A GPU that is present, but that cannot run kernels.
struct UnusableDevice {
  std::string name;  // or only its kind, if the driver could not list the devices
  std::string hardware;
  std::string reason;
};

struct FoundDevices {
  std::vector<Device*> usable;
  std::vector<UnusableDevice> unusable;
};

// Loads every driver that there is.
FoundDevices all_devices();
// Loads only the driver that the name asks for.
Device& find_device(std::string_view name);

inline constexpr std::string_view kForkedDriver =
    "this process was forked after the GPU's driver had started; start workers with "
    "multiprocessing's 'spawn' method, or fork before the first use of a GPU";

// Makes a kind of device known, such as "cuda". `find` is called once. It throws if the machine
// shows no sign of such a device.
struct DeviceKind {
  DeviceKind(std::string name, void (*find)(FoundDevices&));
};

}  // namespace upslope
