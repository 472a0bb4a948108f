#include "core/interrupt.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <utility>

namespace upslope {
namespace {

// A plan checks before each of its steps, and a small step takes no longer than reading the exact
// clock. This one is a few milliseconds behind.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// Python's check waits for its interpreter lock, which another thread may hold for 5 ms.
constexpr auto kPause = std::chrono::milliseconds(50);
constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP};

thread_local void (*host_check)() = nullptr;
thread_local std::chrono::nanoseconds next_check;

}  // namespace

void check_interrupt() {
  if (host_check != nullptr && coarse_time() >= next_check) check_interrupt_now();
}

void check_interrupt_now() {
  if (host_check == nullptr) return;
  host_check();
  next_check = coarse_time() + kPause;
}

InterruptScope::InterruptScope(void (*check)()) : previous_(std::exchange(host_check, check)) {
  next_check = coarse_time() + kPause;
}

InterruptScope::~InterruptScope() { host_check = previous_; }

HeldSignals::HeldSignals() {
  sigset_t held;
  sigemptyset(&held);
  for (const int signal : kEndingSignals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_DFL) sigaddset(&held, signal);
  }
  pthread_sigmask(SIG_BLOCK, &held, &outer_);
}

HeldSignals::~HeldSignals() { pthread_sigmask(SIG_SETMASK, &outer_, nullptr); }

bool HeldSignals::is_one_waiting() const {
  sigset_t waiting;
  sigpending(&waiting);
  return std::ranges::any_of(kEndingSignals, [&](int signal) {
    return sigismember(&waiting, signal) == 1 && sigismember(&outer_, signal) == 0;
  });
}

}  // namespace upslope
