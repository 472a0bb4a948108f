// The driver's functions. NVIDIA's cuda.h declares them, so their names and types are the real
// ones.
#include "state.h"

namespace stand_in {
namespace {

State& state() {
  static auto* const instance = new State;  // memory is freed while the process exits
  return *instance;
}

template <typename Action>
CUresult checked(const char* function, const Action& action) {
  const std::lock_guard lock(state().mutex);
  if (const int injected = enter(function); injected != 0) return static_cast<CUresult>(injected);
  try {
    require(state().is_started || function == std::string("cuInit"), "cuInit must come first",
            CUDA_ERROR_NOT_INITIALIZED);
    return action(state());
  } catch (const Misuse& misuse) {
    std::fprintf(stderr, "stand-in: %s: %s\n", function, misuse.what());
    return misuse.status;
  }
}

template <typename T, typename Value>
CUresult give(T* result, const Value& value) {
  *result = static_cast<T>(value);
  return CUDA_SUCCESS;
}

// The newest PTX that a driver reads. CUDA 12.4 has PTX 8.4, and from 12.8 on one number is
// skipped.
int newest_ptx(int driver_version) {
  const int minor = driver_version % 1000 / 10;
  return 10 * (driver_version / 1000 - 4) + minor - (driver_version / 1000 == 12 && minor > 6);
}

template <typename Word>
CUresult fill(State& s, CUdeviceptr to, Word value, size_t count, CUstream stream) {
  require(to % sizeof(Word) == 0, "the address is not aligned");
  const auto run = [=] { std::fill_n(reinterpret_cast<Word*>(memory_at(to)), count, value); };
  return s.enqueue(stream, {{{to, count * sizeof(Word)}}, run});
}

}  // namespace

int enter(const char* function) {
  const std::lock_guard lock(state().mutex);
  ++state().counts[function];
  auto& [status, times] = state().failures[function];
  if (times == 0) return 0;
  --times;
  return status;
}

CUresult enqueue(CUstream stream, std::initializer_list<Range> ranges, std::function<void()> work) {
  return checked("cuBLAS", [&](State& s) { return s.enqueue(stream, {ranges, std::move(work)}); });
}

char* memory_at(CUdeviceptr address) {
  const auto& [start, block] = state().block_at({address});
  return block.memory + (address - start);
}

}  // namespace stand_in

using namespace stand_in;

void stand_in_fail(const char* function, int status, int times) {
  const std::lock_guard lock(state().mutex);
  state().failures[function] = {status, times};
}

long stand_in_count(const char* function) {
  const std::lock_guard lock(state().mutex);
  return state().counts[function];
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuGetErrorString(CUresult error, const char** text) {
  thread_local std::string words;
  words = "stand-in's error " + std::to_string(error);
  return give(text, words.c_str());
}

CUresult cuInit(unsigned flags) {
  return checked(__func__, [&](State& s) {
    require(flags == 0, "the flags must be 0");
    return s.contexts.empty() ? CUDA_ERROR_NO_DEVICE : give(&s.is_started, true);
  });
}

CUresult cuDriverGetVersion(int* version) { return give(version, state().version); }

// NVRTC asks for private functions, with which it would use the driver's cache.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDeviceGetCount(int* count) {
  return checked(__func__, [&](State& s) { return give(count, s.contexts.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int number) {
  return checked(__func__, [&](State&) { return give(device, number); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return checked(__func__, [&](State& s) {
    std::snprintf(name, length, "Stand-in sm_%d", s.contexts.at(device)->architecture);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return checked(__func__, [&](State& s) {
    const int architecture = s.contexts.at(device)->architecture;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
      return give(value, architecture / 10);
    require(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, "unknown attribute");
    return give(value, architecture % 10);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  return checked(__func__, [&](State& s) { return give(bytes, s.memory_bytes); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return checked(__func__, [&](State& s) { return give(context, s.contexts.at(device)); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return checked(__func__, [&](State& s) {
    require(std::ranges::count(s.contexts, context) == 1, "it is no context");
    State::stack.push_back(context);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return checked(__func__, [&](State& s) {
    *context = s.current();
    State::stack.pop_back();
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, State::stack.empty() ? nullptr : State::stack.back());
}

CUresult cuCtxSynchronize() {
  return checked(__func__, [&](State& s) {
    for (CUstream stream : s.streams) require(!stream->captured, "a stream is capturing");
    return s.wait_for_all();
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return checked(__func__, [&](State& s) {
    require(bytes > 0, "the size is 0");
    if (bytes > s.memory_bytes - s.current()->bytes_in_use) return CUDA_ERROR_OUT_OF_MEMORY;
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *address = reinterpret_cast<CUdeviceptr>(mmap(nullptr, bytes, PROT_NONE, kFlags, -1, 0));
    void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
    s.blocks[*address] = {s.current(), bytes, static_cast<char*>(memory)};
    s.current()->bytes_in_use += bytes;
    s.counts["bytes"] += static_cast<long>(bytes);
    return CUDA_SUCCESS;
  });
}

// The address stays reserved, so that a later use of it is caught.
CUresult cuMemFree(CUdeviceptr address) {
  return checked(__func__, [&](State& s) {
    require(s.blocks.contains(address) && s.blocks[address].context == s.current(),
            "the address is not of an allocation in this context");
    s.wait_for_all();
    const Block block = s.blocks.extract(address).mapped();
    munmap(block.memory, block.bytes);
    s.current()->bytes_in_use -= block.bytes;
    s.counts["bytes"] -= static_cast<long>(block.bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return checked(__func__, [&](State& s) { return fill(s, to, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return checked(__func__, [&](State& s) { return fill(s, to, value, count, stream); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return checked(__func__, [&](State& s) {
    return s.enqueue(stream, {{{to, bytes}}, [=] { std::memcpy(memory_at(to), from, bytes); }});
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return checked(__func__, [&](State& s) {
    return s.enqueue(stream, {{{from, bytes}}, [=] { std::memcpy(to, memory_at(from), bytes); }});
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return checked(__func__, [&](State& s) {
    const auto run = [=] { std::memmove(memory_at(to), memory_at(from), bytes); };
    return s.enqueue(stream, {{{to, bytes}, {from, bytes}}, run});
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return checked(__func__, [&](State& s) {
    require(flags == CU_STREAM_NON_BLOCKING, "it would wait for other libraries' default stream");
    s.create(stream);
    s.streams.push_back(*stream);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return checked(__func__, [&](State& s) { return s.destroy(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return checked(__func__, [&](State& s) { return s.wait_until(s.running_stream(stream).clock); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return checked(__func__, [&](State& s) {
    require(flags == CU_EVENT_DISABLE_TIMING, "a timed event is slower");
    return s.create(event);
  });
}

CUresult cuEventDestroy(CUevent event) {
  return checked(__func__, [&](State& s) { return s.destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return checked(__func__, [&](State& s) {
    return give(&s.use(event).clock, s.running_stream(stream).clock);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return checked(__func__, [&](State& s) {
    merge(s.running_stream(stream).clock, s.use(event).clock);
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* bytes) {
  return checked(__func__, [&](State& s) {
    const KernelImage image = read_image(bytes);
    const int gpu = s.current()->architecture;
    require(image.architecture != 0, "it is no kernel", CUDA_ERROR_INVALID_IMAGE);
    require(image.architecture <= gpu && (image.is_ptx || image.architecture / 10 == gpu / 10),
            "it is for another GPU", CUDA_ERROR_NO_BINARY_FOR_GPU);
    require(image.ptx_version <= newest_ptx(s.version), "the PTX is newer than the driver",
            CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    ++s.counts[(image.is_ptx ? "compute_" : "sm_") + std::to_string(image.architecture)];
    CUfunction function = nullptr;
    s.create(&function, image);
    return s.create(module, function);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return checked(__func__, [&](State& s) {
    require(name == std::string("run"), "there is no such kernel", CUDA_ERROR_NOT_FOUND);
    return give(function, s.use(module).function);
  });
}

// Upslope's kernels take a block that starts with an offset for each buffer, and then the buffers.
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return checked(__func__, [&](State& s) {
    const KernelImage& image = s.use(function).image;
    require(grid_x >= 1 && grid_x <= INT32_MAX && grid_y == 1 && grid_z == 1,
            "the grid is too large");
    require(block_x * block_y * block_z <= image.max_threads, "the block is too large");
    require(image.shared_bytes + shared_bytes <= 48 << 10, "it needs too much shared memory");
    require(extra == nullptr && !image.parameter_sizes.empty(), "it has no parameters");
    require(image.parameter_sizes[0] + 8 * image.parameter_sizes.size() <= 4096,
            "the parameters are too large");
    Work work;
    for (size_t i = 1; i < image.parameter_sizes.size(); ++i)
      work.ranges.push_back({*static_cast<CUdeviceptr*>(parameters[i]), 1});
    return s.enqueue(stream, std::move(work));
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return checked(__func__, [&](State& s) {
    require(mode == CU_STREAM_CAPTURE_MODE_RELAXED, "it would forbid other threads' calls");
    s.running_stream(stream).captured.emplace();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  // Even a call that fails ends the capture.
  const std::lock_guard lock(state().mutex);
  const auto nodes = std::exchange(stream->captured, std::nullopt);
  return checked(__func__, [&](State& s) {
    require(nodes.has_value(), "the stream is not capturing");
    return s.create(graph, *nodes);
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return checked(__func__, [&](State& s) { return s.create(executable, s.use(graph).nodes); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return checked(__func__, [&](State& s) { return s.destroy(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return checked(__func__, [&](State& s) { return s.destroy(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return checked(__func__, [&](State& s) {
    for (const Work& node : s.use(executable).nodes) s.enqueue(stream, node);
    return CUDA_SUCCESS;
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
