// Our own pool: pthreadpool hangs when nested or after fork and ignores affinity, and oneTBB goes
// single-threaded after fork and makes a short job wait behind another caller's long one.
#include "core/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/resources.h"

namespace upslope {
namespace {

using Body = FunctionRef<void(int64_t, int)>;
using Clock = std::chrono::steady_clock;

// Long enough to bridge the gap between two layers or two runs, where waking costs about 50 us.
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(500);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Yields now and then, since the thread that we wait for may need this very core.
template <typename Condition>
bool spin_briefly(const Condition& is_done) {
  for (int spin = 0; spin < 256; ++spin) {
    if (is_done()) return true;
    relax();
  }
  std::this_thread::yield();
  return false;
}

// The scheduler often starts or wakes a worker on its caller's core, and can take a second to move
// it. The affinity is put back at once, so the thread is nudged rather than pinned.
void leave_cpu(int cpu) {
  cpu_set_t allowed;
  if (cpu < 0 || sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0) {
    sched_setaffinity(0, sizeof(allowed), &allowed);
  }
}

class Pool {
 public:
  Pool() : shares_(std::min(max_threads(), count_usable_cpus())) {}

  // False if another loop has the pool.
  bool try_run(int64_t tasks, int threads, Body body) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(std::min(threads, shares_in_use_) - 1);
    threads_ = std::min(threads, workers_ + 1);
    for (int slot = 0; slot < threads_; ++slot) {
      shares_[slot].next.store(tasks * slot / threads_, std::memory_order_relaxed);
      shares_[slot].end = tasks * (slot + 1) / threads_;
    }
    body_ = &body;
    caller_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    gate_.store(kOpen, std::memory_order_release);
    generation_.fetch_add(1);
    if (sleepers_.load() > 0) {
      futex(FUTEX_WAKE_PRIVATE, INT32_MAX);
      std::this_thread::yield();  // lets a worker that woke on this core leave it
    }

    work(0);

    // Only workers that came in are waited for: one that is asleep or descheduled costs nothing.
    gate_.fetch_and(~kOpen, std::memory_order_acq_rel);
    while (!spin_briefly([&] { return gate_.load(std::memory_order_acquire) == 0; })) {
    }
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  static constexpr uint32_t kOpen = 1U << 31;

  struct alignas(128) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void start_workers(int wanted) {
    if (workers_ >= wanted) return;
    // Signals are for the program's own threads; workers inherit this mask.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    try {
      for (; workers_ < wanted; ++workers_) {
        std::thread(&Pool::serve, this, workers_ + 1, generation_.load()).detach();
      }
    } catch (const std::system_error&) {
      shares_in_use_ = workers_ + 1;  // the system's limit on threads: make do with these
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void serve(int slot, uint32_t seen) {
    pthread_setname_np(pthread_self(), "upslope");
    auto last_work = Clock::now();
    for (;;) {
      while (!spin_briefly([&] { return generation_.load(std::memory_order_acquire) != seen; })) {
        if (Clock::now() - last_work < kSpinBeforeSleep) continue;
        sleepers_.fetch_add(1);
        futex(FUTEX_WAIT_PRIVATE, seen);
        sleepers_.fetch_sub(1);
      }
      seen = generation_.load(std::memory_order_acquire);
      if (const int cpu = sched_getcpu(); cpu == caller_cpu_.load(std::memory_order_relaxed)) {
        leave_cpu(cpu);
      }
      if (!enter()) {
        last_work = Clock::now();
        continue;
      }
      const bool is_wanted = slot < threads_;
      if (is_wanted) work(slot);
      gate_.fetch_sub(1, std::memory_order_release);
      if (is_wanted) last_work = Clock::now();
    }
  }

  bool enter() {
    uint32_t gate = gate_.load(std::memory_order_relaxed);
    while ((gate & kOpen) != 0) {
      if (gate_.compare_exchange_weak(gate, gate + 1, std::memory_order_acquire)) return true;
    }
    return false;
  }

  void work(int slot) {
    try {
      for (int turn = 0; turn < threads_; ++turn) {
        Share& share = shares_[(slot + turn) % threads_];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
          if (task < share.end) (*body_)(task, slot);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void futex(int operation, uint32_t value) {
    syscall(SYS_futex, &generation_, operation, value, nullptr, nullptr, 0);
  }

  std::vector<Share> shares_;
  int shares_in_use_ = static_cast<int>(shares_.size());
  int workers_ = 0;
  int threads_ = 0;
  const Body* body_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> caller_cpu_ = -1;
  std::atomic<uint32_t> gate_ = 0;  // kOpen, plus the number of workers inside
  alignas(128) std::atomic<uint32_t> generation_ = 0;
};

std::atomic<Pool*> current_pool = nullptr;
std::atomic<int> default_threads = 0;
thread_local int thread_limit = 0;

// Pools are never destroyed. A forked child has none of the workers, so it starts a new pool.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* existing = current_pool.load();
  if (existing != nullptr) return *existing;
  auto* made = new Pool;
  if (current_pool.compare_exchange_strong(existing, made)) return *made;
  delete made;
  return *existing;
}

}  // namespace

BlockingScope::Hooks BlockingScope::hooks_;

int max_threads() {
  static const int count = count_usable_cpus();
  return count;
}

int thread_count() {
  const int wanted =
      thread_limit > 0 ? thread_limit : default_threads.load(std::memory_order_relaxed);
  return wanted > 0 ? std::min(wanted, max_threads()) : max_threads();
}

void set_default_thread_count(int threads) {
  if (threads < 1) fail("the number of threads must be at least 1, not {}", threads);
  default_threads = threads;
}

ThreadLimit::ThreadLimit(int threads) : previous_(thread_limit) {
  if (threads > 0) thread_limit = threads;
}

ThreadLimit::~ThreadLimit() { thread_limit = previous_; }

void parallel_for(int64_t tasks, Body body) {
  if (tasks > 1) {
    const int threads = static_cast<int>(std::min<int64_t>(tasks, thread_count()));
    if (threads > 1 && pool().try_run(tasks, threads, body)) return;
  }
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

}  // namespace upslope
