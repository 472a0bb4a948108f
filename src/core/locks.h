// Locks that stay usable in the child of a fork, which has none of the other threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace upslope {

// How many forks lie between the process that loaded the library and this one.
int fork_count();

// For short critical sections. A fork waits until no other thread holds a Mutex, so the child sees
// consistent data. The forking thread may hold Python's GIL, so a holder must never wait for the
// GIL: it must not open a BlockingScope, run a user's code, or free a tensor that borrows from
// NumPy.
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

// For critical sections that may run a user's code. A forked child takes the lock over, and so does
// a thread of an exiting Python. So the data must be consistent wherever the holder can open a
// BlockingScope or call the user.
class RecursiveMutex {
 public:
  void lock();
  void unlock();

 private:
  RobustLock lock_;
  uint32_t depth_ = 0;
};

}  // namespace upslope
