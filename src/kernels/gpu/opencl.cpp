// The OpenCL driver, with CLBlast for large GEMMs if it is there.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <clblast_c.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "kernels/gpu/device.h"
#include "kernels/gpu/exit_guard.h"
#include "kernels/gpu/library.h"
#include "kernels/gpu/prelude.h"

namespace upslope::gpu {
namespace {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define UPSLOPE_IMPORT(name) decltype(&::name) name = library.get<decltype(::name)>(#name)

struct OpenCl {
  Library library{"libOpenCL.so.1", "install your GPU's OpenCL driver, or pocl-opencl-icd",
                  Library::Lookup::preloaded};
  UPSLOPE_IMPORT(clBuildProgram);
  UPSLOPE_IMPORT(clCreateBuffer);
  UPSLOPE_IMPORT(clCreateCommandQueue);
  UPSLOPE_IMPORT(clCreateContext);
  UPSLOPE_IMPORT(clCreateKernel);
  UPSLOPE_IMPORT(clCreateProgramWithBinary);
  UPSLOPE_IMPORT(clCreateProgramWithSource);
  UPSLOPE_IMPORT(clEnqueueBarrierWithWaitList);
  UPSLOPE_IMPORT(clEnqueueCopyBuffer);
  UPSLOPE_IMPORT(clEnqueueMarkerWithWaitList);
  UPSLOPE_IMPORT(clEnqueueNDRangeKernel);
  UPSLOPE_IMPORT(clEnqueueReadBuffer);
  UPSLOPE_IMPORT(clEnqueueWriteBuffer);
  UPSLOPE_IMPORT(clFinish);
  UPSLOPE_IMPORT(clFlush);
  UPSLOPE_IMPORT(clGetDeviceIDs);
  UPSLOPE_IMPORT(clGetDeviceInfo);
  UPSLOPE_IMPORT(clGetKernelWorkGroupInfo);
  UPSLOPE_IMPORT(clGetPlatformIDs);
  UPSLOPE_IMPORT(clGetProgramBuildInfo);
  UPSLOPE_IMPORT(clGetProgramInfo);
  UPSLOPE_IMPORT(clReleaseCommandQueue);
  UPSLOPE_IMPORT(clReleaseEvent);
  UPSLOPE_IMPORT(clReleaseKernel);
  UPSLOPE_IMPORT(clReleaseMemObject);
  UPSLOPE_IMPORT(clReleaseProgram);
  UPSLOPE_IMPORT(clSetKernelArg);
};

struct ClBlast {
  Library library{"libclblast.so.1"};
  UPSLOPE_IMPORT(CLBlastSgemmStridedBatched);
  UPSLOPE_IMPORT(CLBlastDgemmStridedBatched);
};

const OpenCl& cl() {
  static const OpenCl functions;
  return functions;
}

// Null if it is not installed.
const ClBlast* clblast() {
  static const ClBlast* const functions = []() -> const ClBlast* {
    try {
      return new ClBlast;
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return functions;
}

bool lacks_memory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
         status == CL_OUT_OF_HOST_MEMORY;
}

void check(cl_int status, const char* action) {
  if (lacks_memory(status))
    fail_out_of_memory("OpenCL cannot {}; free tensors, or use smaller ones", action);
  if (status != CL_SUCCESS) fail("OpenCL cannot {}: error {}", action, status);
}

cl_mem buffer_of(Address address) { return static_cast<cl_mem>(address.handle); }

class ClStream final : public GpuStream {
 public:
  ClStream(GpuDevice& device, cl_context context, cl_device_id id) : GpuStream(device) {
    cl_int status = 0;
    queue_ = cl().clCreateCommandQueue(context, id, 0, &status);
    check(status, "create a queue");
    synchronize_at_exit(*this);
  }
  ~ClStream() override {
    if (device().is_inherited()) return;
    cl().clFinish(queue_);
    forget_at_exit(*this);
    cl().clReleaseCommandQueue(queue_);
  }

  void synchronize() override { check(cl().clFinish(queue_), "finish its work"); }

  void wait_for(Stream& other) override {
    cl_command_queue theirs = static_cast<ClStream&>(other).queue_;
    cl_event event = nullptr;
    check(cl().clEnqueueMarkerWithWaitList(theirs, 0, nullptr, &event), "record an event");
    cl().clFlush(theirs);
    const cl_int status = cl().clEnqueueBarrierWithWaitList(queue_, 1, &event, nullptr);
    cl().clReleaseEvent(event);
    check(status, "wait for an event");
  }

  void write(Address to, const void* from, size_t bytes) override {
    check(cl().clEnqueueWriteBuffer(queue_, buffer_of(to), CL_TRUE, to.offset, bytes, from, 0,
                                    nullptr, nullptr),
          "copy to the device");
  }

  void read(void* to, Address from, size_t bytes) override {
    check(cl().clEnqueueReadBuffer(queue_, buffer_of(from), CL_TRUE, from.offset, bytes, to, 0,
                                   nullptr, nullptr),
          "copy from the device");
  }

  void copy(Address to, Address from, size_t bytes) override {
    check(cl().clEnqueueCopyBuffer(queue_, buffer_of(from), buffer_of(to), from.offset, to.offset,
                                   bytes, 0, nullptr, nullptr),
          "copy");
  }

  void launch(void* handle, int64_t groups, std::span<const std::byte> block,
              std::span<void*> buffers) override {
    if (recorded_) {
      recorded_->push_back([=, this, block = std::vector(block.begin(), block.end()),
                            buffers = std::vector(buffers.begin(), buffers.end())]() mutable {
        launch(handle, groups, block, buffers);
      });
      return;
    }
    const auto lock = lock_driver();  // also because a kernel object stores its arguments
    cl_kernel kernel = static_cast<cl_kernel>(handle);
    check(cl().clSetKernelArg(kernel, 0, block.size(), block.data()), "pass sizes");
    for (size_t i = 0; i < buffers.size(); ++i) {
      check(
          cl().clSetKernelArg(kernel, i + 1, sizeof(void*), static_cast<const void*>(&buffers[i])),
          "pass a buffer");
    }
    const size_t local = kGroupSize;
    const size_t global = groups * local;
    check(cl().clEnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &global, &local, 0, nullptr,
                                      nullptr),
          "launch a kernel");
  }

  void run_gemm(const Gemm& gemm) override {
    if (recorded_) return recorded_->push_back([=, this] { run_gemm(gemm); });
    const auto transposition = [](const Gemm::Matrix& m) {
      return m.is_transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
    };
    const auto offset_of = [&](const Gemm::Matrix& m) {
      return m.address.offset / item_size(gemm.dtype);
    };
    const auto call = [&](auto* function) {
      return function(CLBlastLayoutRowMajor, transposition(gemm.a), transposition(gemm.b), gemm.m,
                      gemm.n, gemm.k, 1, buffer_of(gemm.a.address), offset_of(gemm.a),
                      gemm.a.stride, gemm.a.batch_stride, buffer_of(gemm.b.address),
                      offset_of(gemm.b), gemm.b.stride, gemm.b.batch_stride, 0,
                      buffer_of(gemm.out.address), offset_of(gemm.out), gemm.out.stride,
                      gemm.out.batch_stride, gemm.batch, &queue_, nullptr);
    };
    const auto lock = lock_driver();
    const ClBlast& blas = *clblast();
    check(gemm.dtype == DType::float32 ? call(blas.CLBlastSgemmStridedBatched)
                                       : call(blas.CLBlastDgemmStridedBatched),
          "multiply with CLBlast");
  }

 private:
  // OpenCL 1.2 has no graphs, so this only keeps the launches with their arguments worked out.
  Replay capture(FunctionRef<void()> work) override {
    struct Recording {
      std::optional<std::vector<Replay>>& launches;
      ~Recording() { launches.reset(); }
    } const recording{recorded_ = std::vector<Replay>()};
    work();
    return [launches = *std::move(recorded_)] {
      for (const Replay& each : launches) each();
    };
  }

  cl_command_queue queue_ = nullptr;
  std::optional<std::vector<Replay>> recorded_;  // while it records
};

template <typename T>
T property_of(cl_device_id id, cl_device_info key) {
  T value{};
  cl().clGetDeviceInfo(id, key, sizeof(value), &value, nullptr);
  return value;
}

std::string text_of(cl_device_id id, cl_device_info key) {
  return property_of<std::array<char, 1024>>(id, key).data();
}

class ClDevice final : public GpuDevice {
 public:
  ClDevice(cl_device_id id, size_t number) : id_(id), number_(number) {}

  std::string name() const override { return fmt::format("opencl:{}", number_); }
  std::string hardware() const override { return text_of(id_, CL_DEVICE_NAME); }
  size_t memory_bytes() const override {
    return property_of<cl_ulong>(id_, CL_DEVICE_GLOBAL_MEM_SIZE);
  }
  bool has_float64() const override {
    return property_of<cl_device_fp_config>(id_, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
  }
  bool has_blas(DType dtype) override {
    return (dtype == DType::float32 || (dtype == DType::float64 && has_float64())) &&
           clblast() != nullptr;
  }
  std::unique_ptr<Stream> new_stream() override {
    return std::make_unique<ClStream>(*this, context(), id_);
  }

 private:
  cl_context context() {
    refuse_if_inherited();
    const auto lock = lock_driver();
    if (context_ == nullptr) {
      cl_int status = 0;
      context_ = cl().clCreateContext(nullptr, 1, &id_, nullptr, nullptr, &status);
      check(status, "open the device");
    }
    return context_;
  }

  size_t max_block_bytes() const override {
    return property_of<cl_ulong>(id_, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  }
  void* allocate_block(size_t bytes) override {
    cl_int status = 0;
    cl_mem buffer = cl().clCreateBuffer(context(), CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (lacks_memory(status)) return nullptr;
    check(status, "allocate memory");
    return buffer;
  }
  void free_block(void* handle) override { cl().clReleaseMemObject(static_cast<cl_mem>(handle)); }

  std::string compiler_identity() const override {
    return hardware() + text_of(id_, CL_DEVICE_VERSION) + text_of(id_, CL_DRIVER_VERSION) +
           options() + opencl_prelude();
  }

  const char* options() const {
    const bool rounds_correctly =
        (property_of<cl_device_fp_config>(id_, CL_DEVICE_SINGLE_FP_CONFIG) &
         CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    return rounds_correctly ? "-w -cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-w -cl-std=CL1.2";
  }

  using OwnedProgram = std::unique_ptr<_cl_program, decltype(&clReleaseProgram)>;

  std::string compile(const std::string& source) override {
    const auto lock = lock_driver();
    const std::string whole = opencl_prelude() + source;
    const char* text = whole.c_str();
    const OwnedProgram program(
        cl().clCreateProgramWithSource(context(), 1, &text, nullptr, nullptr),
        cl().clReleaseProgram);
    if (cl().clBuildProgram(program.get(), 1, &id_, options(), nullptr, nullptr) != CL_SUCCESS) {
      std::string log(1 << 16, '\0');
      cl().clGetProgramBuildInfo(program.get(), id_, CL_PROGRAM_BUILD_LOG, log.size() - 1,
                                 log.data(), nullptr);
      fail("{} cannot compile a kernel: {}", name(), log.c_str());
    }
    size_t size = 0;
    check(
        cl().clGetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr),
        "find the size of a kernel's binary");
    std::string binary(size, '\0');
    char* data = binary.data();
    check(cl().clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof(data),
                                static_cast<void*>(&data), nullptr),
          "read a kernel's binary");
    return binary;
  }

  void* load(const std::string& binary) override {
    const auto lock = lock_driver();
    const size_t size = binary.size();
    const auto* data = reinterpret_cast<const unsigned char*>(binary.data());
    cl_int status = 0;
    const OwnedProgram program(
        cl().clCreateProgramWithBinary(context(), 1, &id_, &size, &data, nullptr, &status),
        cl().clReleaseProgram);
    check(status, "load a kernel");
    check(cl().clBuildProgram(program.get(), 1, &id_, options(), nullptr, nullptr),
          "load a kernel");
    cl_kernel kernel = cl().clCreateKernel(program.get(), "run", &status);
    check(status, "load a kernel");
    // A kernel that needs many registers may allow fewer threads than its device does.
    size_t max_threads = kGroupSize;
    cl().clGetKernelWorkGroupInfo(kernel, id_, CL_KERNEL_WORK_GROUP_SIZE, sizeof(max_threads),
                                  &max_threads, nullptr);
    if (max_threads >= kGroupSize) return kernel;
    cl().clReleaseKernel(kernel);
    return nullptr;
  }

  cl_device_id id_;
  size_t number_;
  cl_context context_ = nullptr;
};

// GPUs come first, before devices such as PoCL's that run on the CPU.
void find_devices(FoundDevices& found) {
  constexpr cl_uint kMaxFound = 64;
  const auto lock = lock_driver();
  std::array<cl_platform_id, kMaxFound> platforms{};
  cl_uint platform_count = 0;
  cl().clGetPlatformIDs(kMaxFound, platforms.data(), &platform_count);
  std::vector<cl_device_id> ids;
  for (cl_platform_id platform : std::span(platforms).first(std::min(platform_count, kMaxFound))) {
    std::array<cl_device_id, kMaxFound> own{};
    cl_uint count = 0;
    cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, kMaxFound, own.data(), &count);
    ids.insert(ids.end(), own.begin(), own.begin() + std::min(count, kMaxFound));
  }
  if (ids.empty())
    fail("OpenCL has no device; install your GPU's OpenCL driver, or pocl-opencl-icd");
  std::ranges::stable_partition(ids, [](cl_device_id id) {
    return (property_of<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
  });
  for (cl_device_id id : ids) {
    const auto max_threads = property_of<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    if (max_threads >= kGroupSize) {
      found.usable.push_back(new ClDevice(id, found.usable.size()));
      continue;
    }
    found.unusable.push_back(
        {.name = "opencl",
         .hardware = text_of(id, CL_DEVICE_NAME),
         .reason = fmt::format("its work groups have at most {} threads, and the kernels need {}",
                               max_threads, kGroupSize)});
  }
}

const DeviceKind kKind("opencl", find_devices);

}  // namespace
}  // namespace upslope::gpu
