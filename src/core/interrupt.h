// How Ctrl-C reaches long work.
#pragma once

#include <csignal>

namespace upslope {

// Called between the steps of long work. Throws what this thread's InterruptScope throws, if any.
void check_interrupt();
// The same, even if the host was asked a moment ago.
void check_interrupt_now();

// For a host that handles signals itself, as Python does. `check` is called every 50 ms or so.
class InterruptScope {
 public:
  explicit InterruptScope(void (*check)());
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  void (*previous_)();
};

// Blocks the signals that end a process while it lives, so that temporary files can be removed
// first.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  bool is_one_waiting() const;
  // The thread's signal mask from before the scope, which a child process should start with.
  const sigset_t& outer_mask() const { return outer_; }

 private:
  sigset_t outer_;
};

}  // namespace upslope
