#include "core/interrupt.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

namespace upslope {
namespace {

using Clock = std::chrono::steady_clock;

// Python's check waits for its interpreter lock, which another thread may hold for 5 ms.
constexpr auto kPause = std::chrono::milliseconds(50);
constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP};

thread_local void (*host_check)() = nullptr;
thread_local Clock::time_point next_check;

}  // namespace

void check_interrupt() {
  if (host_check == nullptr || Clock::now() < next_check) return;
  host_check();
  next_check = Clock::now() + kPause;
}

InterruptScope::InterruptScope(void (*check)()) : previous_(std::exchange(host_check, check)) {
  next_check = Clock::now() + kPause;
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
