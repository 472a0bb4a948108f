#include "core/device.h"

#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "core/error.h"

namespace upslope {
namespace {

// CPU kernels finish before their launch returns.
class ImmediateStream final : public Stream {
 public:
  void synchronize() override {}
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

  void* allocate(size_t bytes) override {
    // Huge pages make the first touch of a large tensor several times cheaper.
    constexpr size_t kHugePage = size_t{2} << 20;
    const bool is_large = bytes >= 2 * kHugePage;
    void* memory = nullptr;
    if (posix_memalign(&memory, is_large ? kHugePage : kAlignment, bytes) != 0) {
      fail("out of memory: cannot allocate {} bytes on the cpu", bytes);
    }
    if (is_large) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return memory;
  }

  void release(void* handle) noexcept override { std::free(handle); }
  Stream& default_stream() override { return stream_; }

 private:
  ImmediateStream stream_;
};

}  // namespace

Device& cpu_device() {
  static auto* device = new CpuDevice;  // tensors may be freed during exit
  return *device;
}

std::vector<Device*> all_devices() { return {&cpu_device()}; }

Device& find_device(std::string_view name) {
  std::vector<std::string> names;
  for (Device* device : all_devices()) {
    names.push_back(device->name());
    if (name == names.back() || name == names.back() + ":0") return *device;
  }
  fail("there is no device '{}'; the devices are: {}", name, join(names));
}

}  // namespace upslope
