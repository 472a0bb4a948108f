// The CUDA driver, with cuBLAS for large GEMMs if it is there.
#include <array>

#include "kernels/gpu/cuda_api.h"
#include "kernels/gpu/device.h"
#include "kernels/gpu/prelude.h"

namespace upslope::gpu {
namespace {

const CudaDriver& cu() {
  static const CudaDriver functions;
  return functions;
}

const Nvrtc& nvrtc() {
  static const Nvrtc functions;
  return functions;
}

void check(int status, const char* action) {
  if (status == 0) return;
  if (status == CudaDriver::kOutOfMemory)
    fail_out_of_memory("CUDA cannot {}; free tensors, or use smaller ones", action);
  const char* reason = nullptr;
  cu().cuGetErrorString(status, &reason);
  fail("CUDA cannot {}: {}", action, reason != nullptr ? reason : std::to_string(status));
}

// A CUDA handle is a device pointer, so the offset can be added as it is on the host.
void* pointer_to(Address address) { return address.host(); }

class CudaStream final : public GpuStream {
 public:
  CudaStream(GpuDevice& device, void* context) : GpuStream(device), context_(context) {
    check(in_context().cuStreamCreate(&stream_, CudaDriver::kNonBlockingStream), "create a stream");
  }
  ~CudaStream() override {
    if (is_inherited()) return;
    in_context().cuStreamSynchronize(stream_);
    if (blas_ != nullptr) if_present<CuBlas>()->cublasDestroy_v2(blas_);
    cu().cuStreamDestroy_v2(stream_);
  }

  void synchronize() override {
    check(in_context().cuStreamSynchronize(stream_), "finish its work");
  }

  void wait_for(Stream& other) override {
    void* event = nullptr;
    check(in_context().cuEventCreate(&event, CudaDriver::kUntimedEvent), "create an event");
    const std::unique_ptr<void, int (*)(void*)> owner(event, cu().cuEventDestroy_v2);
    check(cu().cuEventRecord(event, static_cast<CudaStream&>(other).stream_), "record an event");
    check(cu().cuStreamWaitEvent(stream_, event, 0), "wait for an event");
  }

  // The caller may reuse `from` at once. CUDA copies pageable memory before it returns, but another
  // library may have pinned this memory, so the call waits unless it is a single number.
  void write(Address to, const void* from, size_t bytes) override {
    check(in_context().cuMemcpyHtoDAsync_v2(pointer_to(to), from, bytes, stream_),
          "copy to the device");
    if (bytes > sizeof(double)) synchronize();
  }

  void read(void* to, Address from, size_t bytes) override {
    check(in_context().cuMemcpyDtoHAsync_v2(to, pointer_to(from), bytes, stream_),
          "copy from the device");
    synchronize();
  }

  void copy(Address to, Address from, size_t bytes) override {
    check(in_context().cuMemcpyDtoDAsync_v2(pointer_to(to), pointer_to(from), bytes, stream_),
          "copy");
  }

  void launch(void* kernel, int64_t groups, std::span<const std::byte> block,
              std::span<void*> buffers) override {
    SmallVector<void*, 12> arguments{const_cast<std::byte*>(block.data())};
    for (void*& buffer : buffers) arguments.push_back(static_cast<void*>(&buffer));
    check(in_context().cuLaunchKernel(kernel, groups, 1, 1, kGroupSize, 1, 1, 0, stream_,
                                      arguments.data(), nullptr),
          "launch a kernel");
  }

  // cuBLAS is column-major, so it is asked for the transpose: b' x a'.
  void run_gemm(const Gemm& gemm) override {
    const CuBlas& blas = *if_present<CuBlas>();
    const std::lock_guard lock(blas_mutex_);
    in_context();
    if (blas_ == nullptr &&
        (blas.cublasCreate_v2(&blas_) != 0 || blas.cublasSetStream_v2(blas_, stream_) != 0)) {
      fail("cuBLAS cannot start; the device may be out of memory");
    }
    const auto call = [&]<typename T>(auto* function, T one, T zero) {
      const auto& [dtype, batch, m, n, k, a, b, out] = gemm;
      return function(blas_, b.is_transposed, a.is_transposed, n, m, k, &one, pointer_to(b.address),
                      b.stride, b.batch_stride, pointer_to(a.address), a.stride, a.batch_stride,
                      &zero, pointer_to(out.address), out.stride, out.batch_stride, batch);
    };
    const int status = gemm.dtype == DType::float32
                           ? call(blas.cublasSgemmStridedBatched, 1.0F, 0.0F)
                           : call(blas.cublasDgemmStridedBatched, 1.0, 0.0);
    if (status != 0) fail("cuBLAS cannot multiply: error {}", status);
  }

 private:
  // Makes our context current. That setting is per thread, and other libraries change it too.
  const CudaDriver& in_context() const {
    cu().cuCtxSetCurrent(context_);
    return cu();
  }

  void* context_;
  void* stream_ = nullptr;
  std::mutex blas_mutex_;
  void* blas_ = nullptr;
};

class CudaDevice final : public GpuDevice {
 public:
  explicit CudaDevice(int number) : number_(number) {
    check(cu().cuDeviceGet(&id_, number), "find the device");
  }

  std::string name() const override { return fmt::format("cuda:{}", number_); }

  std::string hardware() const override {
    std::array<char, 256> text{};
    cu().cuDeviceGetName(text.data(), text.size() - 1, id_);
    return text.data();
  }

  size_t memory_bytes() const override {
    size_t bytes = 0;
    cu().cuDeviceTotalMem_v2(&bytes, id_);
    return bytes;
  }

  bool has_float64() const override { return true; }
  bool has_blas() const override { return if_present<CuBlas>() != nullptr; }
  std::unique_ptr<Stream> new_stream() override {
    return std::make_unique<CudaStream>(*this, enter_context());
  }

 private:
  void* enter_context() {
    refuse_if_inherited();
    std::call_once(has_context_, [&] {
      check(cu().cuDevicePrimaryCtxRetain(&context_, id_), "open the device");
    });
    cu().cuCtxSetCurrent(context_);
    return context_;
  }

  int architecture() const {
    int major = 0;
    int minor = 0;
    cu().cuDeviceGetAttribute(&major, CudaDriver::kCapabilityMajor, id_);
    cu().cuDeviceGetAttribute(&minor, CudaDriver::kCapabilityMinor, id_);
    return 10 * major + minor;
  }

  void* allocate_block(size_t bytes) override {
    enter_context();
    void* pointer = nullptr;
    return cu().cuMemAlloc_v2(&pointer, bytes) == 0 ? pointer : nullptr;
  }

  void free_block(void* handle) override {
    enter_context();
    cu().cuMemFree_v2(handle);
  }

  std::string compiler_identity() const override {
    int major = 0;
    int minor = 0;
    nvrtc().nvrtcVersion(&major, &minor);
    return fmt::format("NVRTC {}.{} sm_{} {}", major, minor, architecture(), cuda_prelude());
  }

  std::string compile(const std::string& source) override {
    return compile_for_cuda(source, architecture());
  }

  void* load(const std::string& binary) override {
    enter_context();
    void* module = nullptr;
    void* kernel = nullptr;
    return cu().cuModuleLoadData(&module, binary.data()) == 0 &&
                   cu().cuModuleGetFunction(&kernel, module, "run") == 0
               ? kernel
               : nullptr;
  }

  int number_;
  int id_ = 0;
  std::once_flag has_context_;
  void* context_ = nullptr;
};

std::vector<Device*> find_devices() {
  int count = 0;
  check(cu().cuInit(0), "start");
  check(cu().cuDeviceGetCount(&count), "count its devices");
  if (count == 0) fail("CUDA has no device");
  std::vector<Device*> devices;
  devices.reserve(count);
  for (int number = 0; number < count; ++number) devices.push_back(new CudaDevice(number));
  return devices;
}

const DeviceKind kKind("cuda", find_devices);

}  // namespace

std::string compile_for_cuda(const std::string& source, int architecture) {
  void* program = nullptr;
  if (nvrtc().nvrtcCreateProgram(&program, (cuda_prelude() + source).c_str(), "kernel.cu", 0,
                                 nullptr, nullptr) != 0) {
    fail("NVRTC cannot start");
  }
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc().nvrtcDestroyProgram);
  const auto fetch = [&](auto* get_size, auto* get) {
    size_t size = 0;
    get_size(program, &size);
    std::string text(size, '\0');
    get(program, text.data());
    return text;
  };
  // A multiply and an add become an FMA only where the source calls fma(), as on the CPU.
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), "--fmad=false", "-w"};
  if (nvrtc().nvrtcCompileProgram(program, options.size(), options.data()) != 0) {
    fail("NVRTC cannot compile a kernel for sm_{}: {}", architecture,
         fetch(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog).c_str());
  }
  return fetch(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN);
}

}  // namespace upslope::gpu
