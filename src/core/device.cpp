#include "core/device.h"

#include <sys/utsname.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/host_memory.h"
#include "core/locks.h"
#include "core/resources.h"
#include "upslope/tensor.h"

namespace upslope {
namespace {

// CPU kernels finish before their launch returns.
class ImmediateStream final : public Stream {
 public:
  void synchronize() override {}
  void wait_for(Stream&) override {}
  void write(Address to, const void* from, size_t bytes) override {
    std::memcpy(to.host(), from, bytes);
  }
  void read(void* to, Address from, size_t bytes) override { std::memcpy(to, from.host(), bytes); }
  void copy(Address to, Address from, size_t bytes) override {
    std::memmove(to.host(), from.host(), bytes);
  }
};

class CpuDevice final : public Device {
 public:
  std::string name() const override { return "cpu"; }

  std::string hardware() const override {
    std::ifstream cpuinfo("/proc/cpuinfo");
    for (std::string line; std::getline(cpuinfo, line);) {
      const size_t colon = line.find(": ");
      if (line.starts_with("model name") && colon != std::string::npos) {
        return line.substr(colon + 2);
      }
    }
    utsname system{};
    uname(&system);
    return fmt::format("{} processor", system.machine);
  }

  size_t memory_bytes() const override { return usable_memory_bytes(); }

  void* allocate(size_t bytes) override { return allocate_host_memory(bytes); }
  void release(void* handle) noexcept override { release_host_memory(handle); }
  void empty_cache() override { trim_host_memory(); }
  Stream& default_stream() override { return stream_; }
  std::unique_ptr<Stream> new_stream() override { return std::make_unique<ImmediateStream>(); }

 private:
  ImmediateStream stream_;
};

struct Kind {
  void (*find)(FoundDevices&) = nullptr;
  std::once_flag searched;  // a child that is forked during the search starts it again
  std::optional<int> searched_at_fork;
  std::atomic<bool> is_known = false;
  FoundDevices found;
  std::string why_none;

  const FoundDevices& devices() {
    std::call_once(searched, [&] {
      try {
        if (searched_at_fork.value_or(fork_count()) != fork_count()) fail("{}", kForkedDriver);
        searched_at_fork = fork_count();
        find(found);
      } catch (const Error& error) {
        why_none = error.what();
      }
      is_known = true;
    });
    return found;
  }
};

std::map<std::string, Kind, std::less<>>& kinds() {
  static auto* all = new std::map<std::string, Kind, std::less<>>;
  return *all;
}

}  // namespace

void Stream::throw_fault(const KernelFault& fault) { fail("{}", fault.message); }

Device& cpu_device() {
  static auto* device = new CpuDevice;  // tensors may be freed during exit
  return *device;
}

DeviceKind::DeviceKind(std::string name, void (*find)(FoundDevices&)) {
  kinds()[std::move(name)].find = find;
}

FoundDevices all_devices() {
  FoundDevices all{.usable = {&cpu_device()}};
  for (auto& [name, kind] : kinds()) {
    const auto& [usable, unusable] = kind.devices();
    all.usable.insert(all.usable.end(), usable.begin(), usable.end());
    all.unusable.insert(all.unusable.end(), unusable.begin(), unusable.end());
  }
  return all;
}

Device& find_device(std::string_view name) {
  if (name == "cpu" || name == "cpu:0") return cpu_device();
  if (const auto kind = kinds().find(name.substr(0, name.find(':'))); kind != kinds().end()) {
    const FoundDevices& found = kind->second.devices();
    const auto is_meant = [&](const std::string& other) {
      return other == name || other == std::string(name) + ":0" ||
             (other == kind->first && found.usable.empty());
    };
    for (Device* device : found.usable) {
      if (is_meant(device->name())) return *device;
    }
    for (const UnusableDevice& device : found.unusable) {
      if (is_meant(device.name))
        fail("the device '{}' cannot be used: {}; or use the device cpu", name, device.reason);
    }
    if (!kind->second.why_none.empty())
      fail("there is no device '{}': {}; or use the device cpu", name, kind->second.why_none);
  }
  std::vector<std::string> names;
  for (const Device* device : all_devices().usable) names.push_back(device->name());
  fail("there is no device '{}'; the devices are: {}", name, join(names));
}

void empty_cache() {
  cpu_device().empty_cache();
  for (const auto& [name, kind] : kinds()) {
    if (!kind.is_known) continue;
    for (Device* device : kind.found.usable) device->empty_cache();
  }
}

}  // namespace upslope
