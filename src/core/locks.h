// Locks that stay usable in the child of a fork, which has none of the other threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace upslope {

// How many forks lie between the process that loaded the library and this one.
int fork_count();

// For short work. A fork waits until no other thread holds one, so the child gets whole data. The
// thread that forks may hold Python's interpreter lock, so a holder must not wait for that: it must
// not open a BlockingScope, run a user's code, or free a tensor that could be a NumPy array's.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

// A lock of one word, which is zero when it is free. A fork does not wait for it: the child takes
// it over from a thread that is gone. Waiting is done inside a BlockingScope.
class RobustLock {
 public:
  void lock();
  void unlock();
  bool is_held_by_this_thread() const;
  // Takes it at once, from a holder that will never run again.
  void take_over();
  bool try_lock();

 private:
  std::atomic<uint32_t> word_ = 0;
};

// For work that may run a user's code. A forked child takes it over, as does a host that is
// exiting. So the data must be whole wherever the holder can open a BlockingScope or call the user.
class RecursiveMutex {
 public:
  void lock();
  void unlock();

 private:
  RobustLock lock_;
  uint32_t depth_ = 0;
};

}  // namespace upslope
