// Allocating, copying and filling memory.
#include <cstring>

#include "acl/check/hazards.h"
#include "acl/rt/context.h"
#include "core/tensor.h"

using namespace upslope;
using namespace upslope::acl;

namespace {

aclError allocate_on_device(const char* function, void** pointer, size_t size) {
  return status_of(function, [&] {
    required(pointer, "devPtr") = nullptr;
    *pointer = allocate(size, current_context()->device_id);
  });
}

void check_direction(const Region& target, const Region& source, aclrtMemcpyKind kind) {
  constexpr const char* kKinds[] = {"HOST_TO_HOST", "HOST_TO_DEVICE", "DEVICE_TO_HOST",
                                    "DEVICE_TO_DEVICE"};
  const auto given = static_cast<unsigned>(kind);
  if (given > ACL_MEMCPY_DEFAULT)
    refuse(ACL_ERROR_INVALID_PARAM, "the kind is {}, not 0 to 4", static_cast<int>(kind));
  const unsigned actual = (source.is_device() ? 2 : 0) + (target.is_device() ? 1 : 0);
  if (given == ACL_MEMCPY_DEFAULT || given == actual || settings().is_on_device) return;
  refuse(ACL_ERROR_RT_PARAM_INVALID,
         "the direction is wrong: the kind is {}, but the source is {} memory and the destination "
         "{} memory; use ACL_MEMCPY_{} ({}){}",
         kKinds[given], source.is_device() ? "device" : "host",
         target.is_device() ? "device" : "host", kKinds[actual], actual,
         given == ACL_MEMCPY_DEVICE_TO_DEVICE
             ? ", or UPSLOPE_ACL_RUN_MODE=device if the program is for a developer board"
             : "");
}

Region locate_target(void* address, size_t capacity, size_t count) {
  if (address != nullptr && count > capacity) {
    refuse(ACL_ERROR_RT_PARAM_INVALID, "{} bytes do not fit in the destination's {}{}", count,
           capacity, size_hint(count, capacity));
  }
  return locate(address, count, "the destination");
}

struct Copy {
  Copy(void* to, size_t capacity, const void* from, size_t count, aclrtMemcpyKind kind)
      : target(locate_target(to, capacity, count)), source(locate(from, count, "the source")) {
    check_direction(target, source, kind);
  }

  void operator()() const {
    const Unlocked unlocked;
    // A GPU cannot copy between ranges that overlap.
    if (target.is_on_gpu() && target.overlaps(source)) return target.write(source.read().data());
    transfer(target.device(), target.address(), source.device(), source.address(), target.size);
  }

  Region target;
  Region source;
};

void fill(const Region& target, int32_t value) {
  const Unlocked unlocked;
  if (target.is_on_gpu())
    return target.write(std::vector(target.size, static_cast<std::byte>(value)).data());
  std::memset(target.data, value, target.size);
}

// Enqueues a copy or a fill. It is asynchronous only for memory from aclrtMalloc or
// aclrtMallocHost. Other (pageable) memory may be changed or freed as soon as the call returns, so
// then the caller waits until the stream has run the task.
Position submit(aclrtStream stream, bool uses_pageable_memory, const std::function<void()>& task) {
  if (!uses_pageable_memory) return stream_of(stream)->enqueue(task);
  print_note(fmt::format(
      "{} on memory that is not from aclrtMallocHost finishes before it returns, as in CANN 8.5; "
      "older releases leave the result undefined",
      current_function()));
  const auto is_cancelled = std::make_shared<bool>(false);
  Position position = stream_of(stream)->enqueue([is_cancelled, task] {
    if (!*is_cancelled) task();
  });
  try {
    wait_for(position);
  } catch (const Failure& failure) {
    *is_cancelled = true;
    refuse(failure.code, "with memory that is not from aclrtMallocHost it waits for the stream; {}",
           failure.what());
  }
  return position;
}

aclError check_range(const char* function, const void* address, size_t size) {
  return status_of(function, [&] { locate(address, size, "the memory"); });
}

}  // namespace

// Every policy gives the same memory.
aclError aclrtMalloc(void** pointer, size_t size, aclrtMemMallocPolicy) {
  return allocate_on_device(__func__, pointer, size);
}
aclError aclrtMallocCached(void** pointer, size_t size, aclrtMemMallocPolicy) {
  return allocate_on_device(__func__, pointer, size);
}
aclError aclrtMallocAlign32(void** pointer, size_t size, aclrtMemMallocPolicy) {
  return allocate_on_device(__func__, pointer, size);
}

aclError aclrtMallocHost(void** pointer, size_t size) {
  return status_of(__func__, [&] {
    required(pointer, "hostPtr") = nullptr;
    current_context();
    *pointer = allocate(size, kHostMemory);
  });
}

aclError aclrtFree(void* pointer) {
  return status_of(__func__, [&] { release(pointer, /*is_device=*/true); });
}
aclError aclrtFreeHost(void* pointer) {
  return status_of(__func__, [&] { release(pointer, /*is_device=*/false); });
}

aclError aclrtMemFlush(void* pointer, size_t size) { return check_range(__func__, pointer, size); }
aclError aclrtMemInvalidate(void* pointer, size_t size) {
  return check_range(__func__, pointer, size);
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  return status_of(__func__, [&] {
    const int device_id = current_context()->device_id;
    required(total, "total") = board_of(device_id).memory_bytes;
    required(free, "free") = *total - std::min(*total, used_bytes(device_id));
  });
}

aclError aclrtMemcpy(void* to, size_t capacity, const void* from, size_t count,
                     aclrtMemcpyKind kind) {
  return status_of(__func__, [&] {
    const Copy copy(to, capacity, from, count, kind);
    current_context();
    note_access(copy.source, /*writes=*/false);
    note_access(copy.target, /*writes=*/true);
    copy();
  });
}

aclError aclrtMemcpyAsync(void* to, size_t capacity, const void* from, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return status_of(__func__, [&] {
    const Copy copy(to, capacity, from, count, kind);
    const Position position =
        submit(stream, !copy.source.allocation || !copy.target.allocation, copy);
    note_stream_use(copy.source, /*writes=*/false, position);
    note_stream_use(copy.target, /*writes=*/true, position);
    if (copy.source.is_device() && copy.target.is_device() &&
        (copy.source.offset() | copy.target.offset()) % 64 != 0) {
      report(
          "aclrtMemcpyAsync: on a board, a copy within the device needs addresses that are "
          "multiples of 64");
    }
  });
}

aclError aclrtMemset(void* address, size_t capacity, int32_t value, size_t count) {
  return status_of(__func__, [&] {
    const Region target = locate_target(address, capacity, count);
    current_context();
    note_access(target, /*writes=*/true);
    fill(target, value);
  });
}

aclError aclrtMemsetAsync(void* address, size_t capacity, int32_t value, size_t count,
                          aclrtStream stream) {
  return status_of(__func__, [&] {
    const Region target = locate_target(address, capacity, count);
    note_stream_use(target, /*writes=*/true,
                    submit(stream, !target.allocation, [=] { fill(target, value); }));
  });
}
