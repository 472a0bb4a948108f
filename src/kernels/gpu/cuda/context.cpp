#include "kernels/gpu/cuda/context.h"

#include <memory>

namespace upslope::gpu::cuda {
namespace {

// By CUresult. The driver's own words say what happened, but not what to do.
const char* fix_for(int status) {
  switch (status) {
    case 34:  // STUB_LIBRARY
      return "take the toolkit's folder of stubs out of LD_LIBRARY_PATH";
    case 46:  // DEVICE_UNAVAILABLE
      return "another process has the GPU to itself; see the compute mode in nvidia-smi";
    case 100:  // NO_DEVICE
      return "see whether nvidia-smi lists a GPU, and whether CUDA_VISIBLE_DEVICES hides it";
    case 209:  // NO_BINARY_FOR_GPU
      return "install an NVRTC that knows this GPU";
    case 221:  // JIT_COMPILER_NOT_FOUND
      return "install the driver's libnvidia-ptxjitcompiler, or an NVRTC that knows this GPU";
    case 222:  // UNSUPPORTED_PTX_VERSION
      return "update the driver, or install an NVRTC that is no newer than it";
    case 802:  // SYSTEM_NOT_READY
      return "start NVIDIA's fabric manager";
    case 803:  // SYSTEM_DRIVER_MISMATCH
    case 804:  // COMPAT_NOT_SUPPORTED_ON_DEVICE
      return "libcuda and the kernel's module are of different releases; if the driver was just "
             "updated, reboot";
    case 214:  // ECC_UNCORRECTABLE
    case 700:  // ILLEGAL_ADDRESS
    case 702:  // LAUNCH_TIMEOUT
    case 710:  // ASSERT
    case 716:  // MISALIGNED_ADDRESS
    case 719:  // LAUNCH_FAILED
      return "a kernel of this process failed earlier, and the GPU serves it no more; restart it, "
             "or use the device cpu";
    default:
      return nullptr;
  }
}

}  // namespace

const Driver& cu() {
  static const Driver functions;
  return functions;
}

void check(int status, const char* action) {
  if (status == 0) return;
  if (status == Driver::kOutOfMemory)
    fail_out_of_memory("CUDA cannot {}; free tensors, or use smaller ones", action);
  const char* reason = nullptr;
  cu().cuGetErrorString(status, &reason);
  const char* const fix = fix_for(status);
  fail("CUDA cannot {}: {} (error {}){}{}", action, reason != nullptr ? reason : "no reason given",
       status, fix != nullptr ? "; " : "", fix != nullptr ? fix : "");
}

Context::Context(GpuDevice& device, int id) : device(device) {
  const int status = cu().cuDevicePrimaryCtxRetain(&handle_, id);
  if (status == Driver::kOutOfMemory)
    fail_out_of_memory("CUDA cannot open the device; nvidia-smi shows which processes fill it");
  check(status, "open the device");
}

void Context::order(void* earlier, void* later) const {
  const Scope current(*this);
  void* event = nullptr;
  call("create an event", cu().cuEventCreate, &event, Driver::kUntimedEvent);
  const std::unique_ptr<void, int (*)(void*)> owner(event, cu().cuEventDestroy_v2);
  check(cu().cuEventRecord(event, earlier), "record an event");
  check(cu().cuStreamWaitEvent(later, event, 0), "wait for an event");
}

void Context::synchronize() const {
  const std::lock_guard lock(capturing);
  call("finish its work", cu().cuCtxSynchronize);
}

}  // namespace upslope::gpu::cuda
