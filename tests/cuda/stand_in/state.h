// What the stand-in driver keeps, and the rules that it checks.
//
// Queued work runs only when the host waits, as late as a GPU may run it. Streams keep vector
// clocks, which show when a thread uses one block on two streams with nothing to order them.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "kernel_image.h"
#include "stand_in.h"

namespace stand_in {

// For each stream, how much of its work is known to come earlier.
using Clock = std::map<const void*, long>;

struct Work {
  std::vector<Range> ranges;
  std::function<void()> run;
};

struct Misuse : std::logic_error {
  Misuse(CUresult status, const std::string& what) : logic_error(what), status(status) {}

  CUresult status;
};

inline void require(bool holds, const std::string& what,
                    CUresult status = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Misuse(status, what);
}

inline long setting(const char* name, long otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::strtol(value, nullptr, 10) : otherwise;
}

inline void merge(Clock& into, const Clock& other) {
  for (const auto& [stream, time] : other) into[stream] = std::max(into[stream], time);
}

}  // namespace stand_in

// The driver's handles. All but a context belong to the context that was current when they were
// made.
struct CUctx_st {
  int architecture = 0;
  size_t bytes_in_use = 0;
  CUstream legacy_stream = nullptr;
};
struct CUstream_st {
  CUcontext context;
  stand_in::Clock clock;
  std::optional<std::vector<stand_in::Work>> captured;
};
struct CUevent_st {
  CUcontext context;
  stand_in::Clock clock;
};
struct CUfunc_st {
  CUcontext context;
  stand_in::KernelImage image;
};
struct CUmod_st {
  CUcontext context;
  CUfunction function;
};
struct CUgraph_st {
  CUcontext context;
  std::vector<stand_in::Work> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

namespace stand_in {

// The host cannot read its address. Its bytes lie in `memory`.
struct Block {
  CUcontext context;
  size_t bytes = 0;
  char* memory = nullptr;
  std::map<std::thread::id, std::pair<const void*, long>> last_uses;  // the stream, and its time
};

struct State {
  State() {
    std::istringstream list(std::getenv("STAND_IN_GPUS") ? std::getenv("STAND_IN_GPUS") : "90");
    for (int architecture = 0; list >> architecture; list.ignore())
      contexts.push_back(new CUctx_st{architecture});
  }

  CUcontext current() const {
    require(!stack.empty(), "no context is current", CUDA_ERROR_INVALID_CONTEXT);
    return stack.back();
  }

  template <typename Object, typename... Members>
  CUresult create(Object** handle, const Members&... members) {
    *handle = new Object{current(), members...};
    objects.insert(*handle);
    return CUDA_SUCCESS;
  }
  template <typename Object>
  Object& use(Object* handle) const {
    require(objects.contains(handle), "the handle is not alive", CUDA_ERROR_INVALID_HANDLE);
    require(handle->context == current(), "the handle is of another context",
            CUDA_ERROR_INVALID_HANDLE);
    return *handle;
  }
  // It is never freed, so that no later handle has its address.
  template <typename Object>
  CUresult destroy(Object* handle) {
    objects.erase(&use(handle));
    return CUDA_SUCCESS;
  }

  CUstream_st& stream_of(CUstream handle) {
    if (handle != nullptr && handle != CU_STREAM_LEGACY) return use(handle);
    if (current()->legacy_stream == nullptr) create(&current()->legacy_stream);
    return *current()->legacy_stream;
  }
  // For a call that a capture would not record.
  CUstream_st& running_stream(CUstream handle) {
    require(!stream_of(handle).captured, "the stream is capturing",
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return stream_of(handle);
  }

  std::pair<const CUdeviceptr, Block>& block_at(Range range) {
    auto found = blocks.upper_bound(range.start);
    require(found != blocks.begin(), "the address is not the device's");
    --found;
    require(range.start + range.bytes <= found->first + found->second.bytes,
            "the range is not within one allocation");
    return *found;
  }

  CUresult enqueue(CUstream handle, Work work) {
    CUstream_st& stream = stream_of(handle);
    if (stream.captured) {
      stream.captured->push_back(std::move(work));
      return CUDA_SUCCESS;
    }
    merge(stream.clock, finished);
    const long now = ++stream.clock[&stream];
    for (const Range range : work.ranges) {
      Block& block = block_at(range).second;
      require(block.context == current(), "the memory is of another device");
      const auto [other, time] =
          std::exchange(block.last_uses[std::this_thread::get_id()], {&stream, now});
      require(stream.clock[other] >= time, "another stream may still be using the memory");
    }
    if (work.run) queue.push_back(std::move(work.run));
    return CUDA_SUCCESS;
  }

  CUresult wait_until(const Clock& clock) {
    ++counts["waits"];
    merge(finished, clock);
    for (const auto& run : std::exchange(queue, {})) run();
    return CUDA_SUCCESS;
  }
  CUresult wait_for_all() {
    Clock all;
    for (CUstream stream : streams) merge(all, stream->clock);
    if (current()->legacy_stream != nullptr) merge(all, current()->legacy_stream->clock);
    return wait_until(all);
  }

  std::recursive_mutex mutex;
  const int version = static_cast<int>(setting("STAND_IN_VERSION", 13000));
  const size_t memory_bytes = setting("STAND_IN_MEMORY", 16L << 30);
  bool is_started = false;
  std::vector<CUcontext> contexts;
  static inline thread_local std::vector<CUcontext> stack;
  std::set<const void*> objects;
  std::vector<CUstream> streams;
  std::map<CUdeviceptr, Block> blocks;
  std::vector<std::function<void()>> queue;
  Clock finished;
  std::map<std::string, long> counts;
  std::map<std::string, std::pair<int, int>> failures;  // the status, and how often
};

}  // namespace stand_in
