// Calls to the driver, in a GPU's context.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "kernels/gpu/cuda/api.h"
#include "kernels/gpu/device.h"

namespace upslope::gpu::cuda {

// Throws if the driver's library cannot be loaded.
const Driver& cu();

// Throws the driver's reason for a failure, and the fix if one is known.
void check(int status, const char* action);

// A CUDA handle is a device pointer, so the offset can be added as it is on the host.
inline void* pointer_to(Address address) { return address.host(); }

// A GPU's primary context, which PyTorch and other libraries in the process share.
class Context {
 public:
  Context(GpuDevice& device, int id);

  // Makes it the thread's current one, and then restores the one before, such as PyTorch's.
  class Scope {
   public:
    explicit Scope(const Context& context) : status(cu().cuCtxPushCurrent_v2(context.handle_)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      void* popped = nullptr;
      if (status == 0) cu().cuCtxPopCurrent_v2(&popped);
    }

    const int status;
  };

  // Returns the function's status.
  template <typename Function, typename... Arguments>
  int attempt(Function* function, Arguments... arguments) const {
    const Scope current(*this);
    return current.status != 0 ? current.status : function(arguments...);
  }

  // Throws on failure. If the function lacks memory, it tries again without the cached blocks.
  template <typename Function, typename... Arguments>
  void call(const char* action, Function* function, Arguments... arguments) const {
    int status = attempt(function, arguments...);
    if (status == Driver::kOutOfMemory && device.free_idle_blocks())
      status = attempt(function, arguments...);
    check(status, action);
  }

  // Makes later work on one stream wait for the work now queued on another.
  void order(void* earlier, void* later) const;
  // Waits for the work of every stream, other libraries' too.
  void synchronize() const;

  GpuDevice& device;
  // Shared while a stream captures a graph, during which CUDA forbids synchronize().
  mutable std::shared_mutex capturing;

 private:
  void* handle_ = nullptr;
};

}  // namespace upslope::gpu::cuda
