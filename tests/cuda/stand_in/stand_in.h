// A stand-in for NVIDIA's driver, for machines with no GPU. It keeps memory, but runs no kernel.
// Each misuse of the API is printed to standard error, and fails the call.
//
//   STAND_IN_GPUS     the architecture of each GPU, as in "70,90"
//   STAND_IN_VERSION  the driver's version, as in 12040
//   STAND_IN_MEMORY   the bytes that each GPU has
#pragma once

#include <cuda.h>

#include <functional>
#include <initializer_list>

extern "C" {
// Makes the next `times` calls of a function return `status`.
void stand_in_fail(const char* function, int status, int times);
// How often a function was called. "bytes" is the memory in use, and "waits" counts each call that
// makes the host wait.
long stand_in_count(const char* function);
}

// For the stand-in of cuBLAS.
namespace stand_in {

struct Range {
  CUdeviceptr start = 0;
  size_t bytes = 0;
};

// Counts a call, and returns the status that was injected for it, or 0.
int enter(const char* function);
// Queues work that uses those ranges of the device's memory.
CUresult enqueue(CUstream stream, std::initializer_list<Range> ranges, std::function<void()> work);
// Where queued work finds the bytes of a device address.
char* memory_at(CUdeviceptr address);

}  // namespace stand_in
