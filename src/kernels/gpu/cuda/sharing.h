// Orders our work with another library's on a CUDA device, for memory that both use. A stream is
// numbered as in DLPack: 1 is CUDA's legacy default stream, 2 the thread's own, and any other
// number a handle.
#pragma once

#include "core/device.h"

namespace upslope::gpu::cuda {

inline constexpr uintptr_t kLegacyStream = 1;
inline constexpr uintptr_t kUnknownStream = 0;  // for take_back, which then waits for all of them

// The stream on which eager calls run.
uintptr_t default_stream_of(Device& device);

// Makes later work on `stream` wait for ours.
void hand_over(Device& device, uintptr_t stream);
// Makes our later work wait for what the other library has queued. `stream` may no longer exist.
// It is for destructors, as is the next: a failure of the GPU shows in the next call that uses it.
void take_back(Device& device, uintptr_t stream) noexcept;
// Waits for our work.
void finish_quietly(Device& device) noexcept;

}  // namespace upslope::gpu::cuda
