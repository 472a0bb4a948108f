#include "core/locks.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <thread>

#include "core/threads.h"

namespace upslope {
namespace {

void wait_while_equal(std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake_all(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

// The low bits count the threads that hold a Mutex, and the high bits the forks under way.
alignas(64) std::atomic<uint32_t> gate = 0;
constexpr uint32_t kOneFork = 1U << 20;
thread_local int held_mutexes = 0;

void enter_gate() {
  uint32_t state = gate.load(std::memory_order_relaxed);
  do {
    for (; state >= kOneFork; state = gate.load()) wait_while_equal(gate, state);
  } while (!gate.compare_exchange_weak(state, state + 1, std::memory_order_acquire));
}

// A RobustLock's word is its holder's number and this bit. Threads are numbered as they first lock.
constexpr uint32_t kHasWaiters = 1U << 31;
std::atomic<uint32_t> next_thread = 1;
thread_local uint32_t own_number = 0;

uint32_t this_thread() {
  if (own_number == 0) own_number = next_thread.fetch_add(1, std::memory_order_relaxed);
  return own_number;
}

// Written only in a new child, while it has one thread.
int forks = 0;
uint32_t first_thread_since_fork = 1;
uint32_t thread_that_forked = 0;

bool is_free(uint32_t word) {
  const uint32_t holder = word & ~kHasWaiters;
  return holder == 0 || (holder < first_thread_since_fork && holder != thread_that_forked);
}

// A signal handler may fork while its own thread holds a Mutex.
uint32_t own_share_of_gate() { return held_mutexes > 0 ? 1 : 0; }

void before_fork() {
  gate.fetch_add(kOneFork);
  while (gate.load() % kOneFork > own_share_of_gate()) std::this_thread::yield();
}

void after_fork_in_parent() {
  gate.fetch_sub(kOneFork);
  wake_all(gate);
}

void after_fork_in_child() {
  gate = own_share_of_gate();
  ++forks;
  thread_that_forked = this_thread();
  first_thread_since_fork = next_thread;
}

[[maybe_unused]] const int kForkHandlers =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

int fork_count() { return forks; }

void Mutex::lock() {
  if (held_mutexes == 0) enter_gate();
  ++held_mutexes;
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  if (--held_mutexes == 0) gate.fetch_sub(1, std::memory_order_release);
}

bool RobustLock::try_lock() {
  uint32_t word = word_.load(std::memory_order_relaxed);
  return is_free(word) &&
         word_.compare_exchange_strong(word, this_thread(), std::memory_order_acquire);
}

void RobustLock::lock() {
  if (try_lock()) return;
  const BlockingScope waiting(held_mutexes == 0);
  while (!try_lock()) {
    uint32_t word = word_.load(std::memory_order_relaxed);
    if (!is_free(word) && word_.compare_exchange_strong(word, word | kHasWaiters)) {
      wait_while_equal(word_, word | kHasWaiters);
    }
  }
}

void RobustLock::unlock() {
  if ((word_.exchange(0, std::memory_order_release) & kHasWaiters) != 0) wake_all(word_);
}

bool RobustLock::is_held_by_this_thread() const {
  return (word_.load(std::memory_order_relaxed) & ~kHasWaiters) == this_thread();
}

void RobustLock::take_over() { word_ = this_thread() | kHasWaiters; }

void RecursiveMutex::lock() {
  if (lock_.is_held_by_this_thread()) {
    ++depth_;
    return;
  }
  if (!lock_.try_lock()) {
    if (BlockingScope::is_host_exiting()) {
      lock_.take_over();
    } else {
      lock_.lock();
    }
  }
  depth_ = 1;
}

void RecursiveMutex::unlock() {
  if (--depth_ == 0) lock_.unlock();
}

}  // namespace upslope
