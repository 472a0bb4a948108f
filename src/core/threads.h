#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace upslope {

// The most threads that ever work on one loop. Fixed for the life of the process, so that
// kernels can size their scratch by it.
int max_threads();

// How many threads a loop started by this thread may use.
int thread_count();

// Sets the count for threads that are under no ThreadLimit.
void set_default_thread_count(int threads);

// Caps the loops that this thread starts while it lives. Zero leaves the count as it is.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
};

// Calls body(task, slot) for each task in [0, tasks). `slot` indexes per-thread scratch: it is
// below max_threads(), and no two concurrent calls share one. A thread starts on one contiguous
// share of the tasks, so that it meets the same data from loop to loop, and then steals from the
// others. A nested call, or one that finds the pool busy, runs on its own thread. The first
// exception from a task is rethrown.
void parallel_for(int64_t tasks, FunctionRef<void(int64_t, int)> body);

// Lets the host language's other threads run while this one computes or waits: Python installs
// hooks that release its interpreter lock. Nothing inside such a scope may touch autograd's state.
class BlockingScope {
 public:
  struct Hooks {
    void* (*enter)() = nullptr;
    void (*leave)(void* state) = nullptr;
    bool (*is_exiting)() = nullptr;
  };
  static void install(Hooks hooks) { hooks_ = hooks; }

  // Whether the host is shutting down. Only the thread that does so ever leaves a scope again.
  static bool is_host_exiting() { return hooks_.is_exiting != nullptr && hooks_.is_exiting(); }

  explicit BlockingScope(bool is_long = true)
      : state_(is_long && hooks_.enter != nullptr ? hooks_.enter() : nullptr) {}
  BlockingScope(const BlockingScope&) = delete;
  BlockingScope& operator=(const BlockingScope&) = delete;
  ~BlockingScope() {
    if (state_ != nullptr) hooks_.leave(state_);
  }

 private:
  static Hooks hooks_;
  void* state_;
};

}  // namespace upslope
