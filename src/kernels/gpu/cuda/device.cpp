// The CUDA devices, and how they are found.
#include <array>
#include <fstream>

#include "core/threads.h"
#include "kernels/gpu/cuda/compiler.h"
#include "kernels/gpu/cuda/sharing.h"
#include "kernels/gpu/cuda/stream.h"

namespace upslope::gpu::cuda {
namespace {

std::string name_of(int id) {
  std::array<char, 256> text{};
  cu().cuDeviceGetName(text.data(), text.size() - 1, id);
  return text.data();
}

// The number in sm_90.
int architecture_of(int id) {
  int major = 0;
  int minor = 0;
  check(cu().cuDeviceGetAttribute(&major, Driver::kCapabilityMajor, id), "describe the device");
  check(cu().cuDeviceGetAttribute(&minor, Driver::kCapabilityMinor, id), "describe the device");
  return 10 * major + minor;
}

int driver_version() {
  int version = 0;
  check(cu().cuDriverGetVersion(&version), "tell its version");
  return version;
}

class CudaDevice final : public GpuDevice {
 public:
  CudaDevice(int number, int id)
      : number_(number),
        id_(id),
        architecture_(architecture_of(id)),
        compiler_(Compiler::for_gpu(architecture_, driver_version())) {
    check(cu().cuDeviceTotalMem_v2(&memory_bytes_, id), "describe the device");
  }

  std::string name() const override { return fmt::format("cuda:{}", number_); }
  std::string hardware() const override { return name_of(id_); }
  size_t memory_bytes() const override { return memory_bytes_; }
  bool has_float64() const override { return true; }
  bool has_blas(DType dtype) override {
    void* const stream = default_handle();
    return blas_->can_multiply(dtype, stream);
  }
  // As NVIDIA advises, before Hopper and from it on.
  size_t blas_scratch_bytes() const override { return (architecture_ < 90 ? 4 : 32) << 20; }
  std::unique_ptr<Stream> new_stream() override {
    const Context& opened = context();
    return std::make_unique<CudaStream>(opened, *blas_);
  }

  // A context takes hundreds of megabytes, so only a device that is used gets one.
  const Context& context() {
    refuse_if_inherited();
    const std::lock_guard lock(opening_);
    if (!context_)
      blas_.emplace(context_.emplace(*this, id_), compiler_.major_version(), blas_scratch_bytes());
    return *context_;
  }
  void* default_handle() { return static_cast<CudaStream&>(default_stream()).handle(); }

 private:
  void* allocate_block(size_t bytes) override {
    void* pointer = nullptr;
    const int status = context().attempt(cu().cuMemAlloc_v2, &pointer, bytes);
    if (status == Driver::kOutOfMemory) return nullptr;
    check(status, "allocate memory");
    return pointer;
  }

  void free_block(void* handle) override { context_->attempt(cu().cuMemFree_v2, handle); }

  std::string compiler_identity() const override { return compiler_.identity(); }
  std::string compile(const std::string& source) override { return compiler_.compile(source); }

  // Its launch bounds make each kernel fit a whole group.
  void* load(const std::string& binary) override {
    void* module = nullptr;
    void* kernel = nullptr;
    context().call("load a kernel", cu().cuModuleLoadData, &module, binary.c_str());
    context().call("load a kernel", cu().cuModuleGetFunction, &kernel, module, "run");
    return kernel;
  }

  int number_;
  int id_;
  int architecture_;
  Compiler compiler_;
  size_t memory_bytes_ = 0;
  std::mutex opening_;
  std::optional<Context> context_;
  std::optional<Blas> blas_;
};

// This needs no driver. Class 3 is that of display controllers.
bool has_nvidia_card() {
  std::error_code missing;
  for (const auto& card : std::filesystem::directory_iterator("/sys/bus/pci/devices", missing)) {
    std::string vendor;
    std::string kind;
    std::ifstream(card.path() / "vendor") >> vendor;
    std::ifstream(card.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;
  }
  return false;
}

void find_devices(FoundDevices& found) {
  int count = 0;
  bool has_driver = false;
  try {
    const Driver& driver = cu();
    has_driver = true;
    check(driver.cuInit(0), "start");
    check(driver.cuDeviceGetCount(&count), "count its devices");
    if (count == 0) fail("CUDA has no device");
  } catch (const Error& error) {
    if (!has_driver && !has_nvidia_card()) throw;
    found.unusable.push_back({.name = "cuda", .reason = error.what()});
  }
  for (int number = 0; number < count; ++number) {
    UnusableDevice failure{.name = fmt::format("cuda:{}", number)};
    try {
      int id = 0;
      check(cu().cuDeviceGet(&id, number), "find the device");
      failure.hardware = name_of(id);
      found.usable.push_back(new CudaDevice(number, id));
    } catch (const Error& error) {
      failure.reason = error.what();
      found.unusable.push_back(std::move(failure));
    }
  }
}

const DeviceKind kKind("cuda", find_devices);

// NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a handle as a number
void* as_handle(uintptr_t stream) { return reinterpret_cast<void*>(stream); }

}  // namespace

uintptr_t default_stream_of(Device& device) {
  return reinterpret_cast<uintptr_t>(static_cast<CudaDevice&>(device).default_handle());
}

void hand_over(Device& device, uintptr_t stream) {
  auto& gpu = static_cast<CudaDevice&>(device);
  gpu.context().order(gpu.default_handle(), as_handle(stream));
}

void take_back(Device& device, uintptr_t stream) noexcept try {
  auto& gpu = static_cast<CudaDevice&>(device);
  if (stream == default_stream_of(device)) return;
  if (stream == kLegacyStream) return gpu.context().order(as_handle(stream), gpu.default_handle());
  const BlockingScope waiting;
  gpu.context().synchronize();
} catch (const Error&) {
  return;
}

void finish_quietly(Device& device) noexcept try {
  const BlockingScope waiting;
  device.default_stream().synchronize();
} catch (const Error&) {
  return;
}

}  // namespace upslope::gpu::cuda
