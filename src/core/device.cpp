#include "core/device.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/host_memory.h"
#include "core/locks.h"

namespace upslope {
namespace {

// CPU kernels finish before their launch returns.
class ImmediateStream final : public Stream {
 public:
  void synchronize() override {}
  void wait_for(Stream&) override {}
  void check_faults() override {}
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

  size_t memory_bytes() const override {
    return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  }

  void* allocate(size_t bytes) override { return allocate_host_memory(bytes); }
  void release(void* handle) noexcept override { release_host_memory(handle); }
  Stream& default_stream() override { return stream_; }
  std::unique_ptr<Stream> new_stream() override { return std::make_unique<ImmediateStream>(); }

 private:
  ImmediateStream stream_;
};

struct Kind {
  std::vector<Device*> (*find)() = nullptr;
  std::once_flag searched;  // a child that is forked during the search starts it again
  std::optional<int> searched_at_fork;
  std::vector<Device*> found;
  std::string why_none;

  const std::vector<Device*>& devices() {
    std::call_once(searched, [&] {
      try {
        if (searched_at_fork.value_or(fork_count()) != fork_count()) fail("{}", kForkedDriver);
        searched_at_fork = fork_count();
        found = find();
      } catch (const Error& error) {
        why_none = error.what();
      }
    });
    return found;
  }
};

std::map<std::string, Kind, std::less<>>& kinds() {
  static auto* all = new std::map<std::string, Kind, std::less<>>;
  return *all;
}

}  // namespace

Device& cpu_device() {
  static auto* device = new CpuDevice;  // tensors may be freed during exit
  return *device;
}

DeviceKind::DeviceKind(std::string name, std::vector<Device*> (*find)()) {
  kinds()[std::move(name)].find = find;
}

std::vector<Device*> all_devices() {
  std::vector<Device*> devices{&cpu_device()};
  for (auto& [name, kind] : kinds())
    devices.insert(devices.end(), kind.devices().begin(), kind.devices().end());
  return devices;
}

Device& find_device(std::string_view name) {
  if (name == "cpu" || name == "cpu:0") return cpu_device();
  if (const auto kind = kinds().find(name.substr(0, name.find(':'))); kind != kinds().end()) {
    for (Device* device : kind->second.devices()) {
      if (device->name() == name || device->name() == std::string(name) + ":0") return *device;
    }
    if (kind->second.found.empty())
      fail("there is no device '{}': {}; or use the device cpu", name, kind->second.why_none);
  }
  std::vector<std::string> names;
  for (const Device* device : all_devices()) names.push_back(device->name());
  fail("there is no device '{}'; the devices are: {}", name, join(names));
}

}  // namespace upslope
