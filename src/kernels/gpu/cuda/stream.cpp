#include "kernels/gpu/cuda/stream.h"

#include <cstring>

namespace upslope::gpu::cuda {

CudaStream::CudaStream(const Context& context, Blas& blas)
    : GpuStream(context.device), context_(context), blas_(blas) {
  context_.call("create a stream", cu().cuStreamCreate, &stream_, Driver::kNonBlockingStream);
}

CudaStream::~CudaStream() {
  if (device().is_inherited()) return;
  context_.attempt(cu().cuStreamSynchronize, stream_);
  context_.attempt(cu().cuStreamDestroy_v2, stream_);
}

void CudaStream::synchronize() {
  context_.call("finish its work", cu().cuStreamSynchronize, stream_);
}

void CudaStream::wait_for(Stream& other) {
  context_.order(static_cast<CudaStream&>(other).stream_, stream_);
}

// The caller may reuse `from` at once, and CUDA may read it later. So this waits, unless the value
// is small enough to go in the arguments of a fill, as an eager call's plain numbers are.
void CudaStream::write(Address to, const void* from, size_t bytes) {
  constexpr const char* kAction = "copy to the device";
  if (bytes > sizeof(double)) {
    context_.call(kAction, cu().cuMemcpyHtoDAsync_v2, pointer_to(to), from, bytes, stream_);
    return synchronize();
  }
  const auto fill = [&]<typename Word>(int (*function)(void*, Word, size_t, void*)) {
    for (int64_t at = 0; at < static_cast<int64_t>(bytes); at += sizeof(Word)) {
      Word word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(from) + at, sizeof(word));
      context_.call(kAction, function, pointer_to(to + at), word, 1, stream_);
    }
  };
  const bool is_in_words = (reinterpret_cast<uintptr_t>(pointer_to(to)) | bytes) % 4 == 0;
  is_in_words ? fill(cu().cuMemsetD32Async) : fill(cu().cuMemsetD8Async);
}

void CudaStream::read(void* to, Address from, size_t bytes) {
  context_.call("copy from the device", cu().cuMemcpyDtoHAsync_v2, to, pointer_to(from), bytes,
                stream_);
  synchronize();
}

void CudaStream::copy(Address to, Address from, size_t bytes) {
  context_.call("copy", cu().cuMemcpyDtoDAsync_v2, pointer_to(to), pointer_to(from), bytes,
                stream_);
}

void CudaStream::launch(void* kernel, int64_t groups, std::span<const std::byte> block,
                        std::span<void*> buffers) {
  SmallVector<void*, 12> arguments{const_cast<std::byte*>(block.data())};
  for (void*& buffer : buffers) arguments.push_back(static_cast<void*>(&buffer));
  context_.call("launch a kernel", cu().cuLaunchKernel, kernel, groups, 1, 1, kGroupSize, 1, 1, 0,
                stream_, arguments.data(), nullptr);
}

// A graph only saves time. If CUDA cannot make one, the caller launches the work itself, and so
// meets any error that is real.
Stream::Replay CudaStream::capture(FunctionRef<void()> work) {
  if (cu().cuGraphInstantiateWithFlags == nullptr) return {};
  const Context::Scope current(context_);
  void* graph = nullptr;
  bool is_whole = true;
  {
    const std::shared_lock lock(context_.capturing);
    if (cu().cuStreamBeginCapture_v2(stream_, Driver::kRelaxedCapture) != 0) return {};
    try {
      work();
    } catch (const std::exception&) {
      is_whole = false;
    }
    if (cu().cuStreamEndCapture(stream_, &graph) != 0) return {};
  }
  void* executable = nullptr;
  is_whole = is_whole && cu().cuGraphInstantiateWithFlags(&executable, graph, 0) == 0;
  cu().cuGraphDestroy(graph);
  if (!is_whole) return {};
  const std::shared_ptr<void> owned(executable, [&context = context_](void* handle) {
    if (!context.device.is_inherited()) context.attempt(cu().cuGraphExecDestroy, handle);
  });
  return
      [this, owned] { context_.call("launch a graph", cu().cuGraphLaunch, owned.get(), stream_); };
}

}  // namespace upslope::gpu::cuda
