#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/device.h"

namespace upslope {

struct ApparentOrder;

namespace autograd {
struct Snapshot;
}

// A block of a device's memory, shared by a tensor and its views.
class Storage {
 public:
  Storage(Device& device, size_t bytes)
      : device_(&device),
        is_on_cpu_(is_cpu(device)),
        handle_(bytes <= sizeof(small_) && is_on_cpu_ ? small_ : device.allocate(bytes)),
        bytes_(bytes) {}

  // Memory that belongs to someone else, and that `owner` keeps alive.
  Storage(const void* memory, size_t bytes, std::shared_ptr<const void> owner,
          Device& device = cpu_device())
      : device_(&device),
        is_on_cpu_(is_cpu(device)),
        handle_(const_cast<void*>(memory)),
        bytes_(bytes),
        borrowed_(true),
        owner_(std::move(owner)) {}

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() {
    if (!borrowed_ && handle_ != small_) device_->release(handle_);
  }

  Device& device() const { return *device_; }
  bool is_on_cpu() const { return is_on_cpu_; }
  Address address() const { return {handle_, 0}; }
  size_t bytes() const { return bytes_; }

  // Counts writes, so that whoever kept a tensor can tell that it has changed.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void note_write() { version_.fetch_add(1, std::memory_order_relaxed); }
  // Takes over the version and flags of `old`, whose values have been moved here.
  void succeed(const Storage& old) {
    version_ = old.version();
    is_read_only = old.is_read_only;
    is_independent = old.is_independent.load();
  }

  // Whether something outside Upslope can write here, which the version would not show.
  bool has_outside_writers() const { return borrowed_ || writable_exports > 0; }

  std::atomic<int> writable_exports = 0;
  // How many tensors saved for backward lie here.
  std::atomic<int> saves = 0;
  bool is_read_only = false;
  // Set while the values are known to come only from constants, integer tensors and random draws,
  // as a mask's do. Their derivative with respect to any tensor is then zero.
  std::atomic<bool> is_independent = false;
  // Saved tensors that are to be copied before the next write.
  std::vector<std::weak_ptr<autograd::Snapshot>> snapshots;
  // Set if the strides that Python sees differ from the real ones; see bindings/memory_order.h.
  std::shared_ptr<ApparentOrder> apparent_order;

 private:
  Device* device_;
  bool is_on_cpu_ = true;
  void* handle_;
  size_t bytes_;
  bool borrowed_ = false;
  std::shared_ptr<const void> owner_;
  std::atomic<uint64_t> version_ = 0;
  alignas(16) std::byte small_[64];  // spares scalars and tiny tensors an allocation
};

}  // namespace upslope
