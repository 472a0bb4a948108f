#pragma once

#include <mutex>

#include "core/threads.h"

namespace upslope::autograd {

// The holder may be waiting for Python's interpreter lock, so we must not wait while we have that.
template <typename Mutex>
std::unique_lock<Mutex> lock_without_blocking_host(Mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock.owns_lock()) {
    const BlockingScope waiting;
    lock.lock();
  }
  return lock;
}

}  // namespace upslope::autograd
