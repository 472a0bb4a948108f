// The linker's --wrap sends our libraries' calls of the C++ runtime here. They make every static
// object and every stack frame safe across fork and exit, so that no other code need think of it.
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <cstdint>

#include "core/locks.h"
#include "core/threads.h"

namespace {

// The eight-byte guard variable of a function-local static. Compiled code tests only the first.
struct Guard {
  std::atomic<bool> is_initialized;
  upslope::RobustLock lock;
};
static_assert(sizeof(Guard) == 8);

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
#pragma GCC visibility push(hidden)
extern "C" {

// The runtime's own guard would wait for ever in a child that was forked during an initialization.
// Here the child starts it again, as pthread_once does.
int __wrap___cxa_guard_acquire(Guard* guard) {
  guard->lock.lock();
  if (!guard->is_initialized.load(std::memory_order_acquire)) return 1;
  guard->lock.unlock();
  return 0;
}

void __wrap___cxa_guard_release(Guard* guard) {
  guard->is_initialized.store(true, std::memory_order_release);
  guard->lock.unlock();
}

void __wrap___cxa_guard_abort(Guard* guard) { guard->lock.unlock(); }

// Static objects are never destroyed, since other threads may use them while the process exits.
int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }

[[gnu::visibility("default")]] _Unwind_Reason_Code __real___gxx_personality_v0(
    int, _Unwind_Action, _Unwind_Exception_Class, _Unwind_Exception*, _Unwind_Context*);

// Before 3.14, an exiting Python ends its daemon threads with pthread_exit, which unwinds their
// stacks. Our destructors would then run without the interpreter lock, and a noexcept function
// would abort. So the thread stops at the first of our frames, and stays there.
_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                _Unwind_Exception_Class kind,
                                                _Unwind_Exception* exception,
                                                _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0 && upslope::BlockingScope::is_host_exiting()) {
    for (;;) pause();
  }
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)
