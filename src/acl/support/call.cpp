#include "acl/support/call.h"

#include <cxxabi.h>
#include <pthread.h>

#include <mutex>

#include "acl/support/log.h"

namespace upslope::acl {
namespace {

std::mutex* mutex = new std::mutex;
thread_local bool holds_lock = false;
thread_local const char* running_function = "";

// A forked child gets a new mutex, since another thread may have held the old one.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { mutex = new std::mutex; });

void lock() {
  mutex->lock();
  holds_lock = true;
}

void unlock() {
  holds_lock = false;
  mutex->unlock();
}

aclError record(const char* function, const Failure& failure) {
  recent_error() = fmt::format("{}: {} (error {})", function, failure.what(), failure.code);
  log(failure.is_expected ? ACL_DEBUG : ACL_ERROR, recent_error());
  return failure.code;
}

}  // namespace

aclError status_of(const char* function, FunctionRef<void()> body) {
  const Locked locked;
  running_function = function;
  try {
    body();
    return ACL_SUCCESS;
  } catch (const Failure& failure) {
    return record(function, failure);
  } catch (const OutOfMemory& error) {
    return record(function, {ACL_ERROR_BAD_ALLOC, error.what()});
  } catch (const std::bad_alloc&) {
    return record(function, {ACL_ERROR_BAD_ALLOC, "the host is out of memory"});
  } catch (const std::exception& error) {
    return record(function, {ACL_ERROR_FAILURE, error.what()});
  } catch (const abi::__forced_unwind&) {
    throw;  // the thread is being cancelled
  } catch (...) {
    return record(function, {ACL_ERROR_FAILURE, "a callback threw an exception"});
  }
}

const char* current_function() { return running_function; }

std::string& recent_error() {
  // Not a thread_local, which would be destroyed before the program's static destructors call the
  // API.
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* text) { delete static_cast<std::string*>(text); });
    return made;
  }();
  if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new std::string);
  return *static_cast<std::string*>(pthread_getspecific(key));
}

Locked::Locked() : was_held_(holds_lock) {
  if (!was_held_) lock();
}

Locked::~Locked() {
  if (!was_held_) unlock();
}

Unlocked::Unlocked() { unlock(); }
Unlocked::~Unlocked() { lock(); }

Deadline deadline_after(int32_t timeout) {
  if (timeout < -1) refuse(ACL_ERROR_INVALID_PARAM, "the timeout is {} ms; -1 means none", timeout);
  return timeout == -1 ? Deadline() : Clock::now() + std::chrono::milliseconds(timeout);
}

bool wait(std::condition_variable& signal, FunctionRef<bool()> is_done, Deadline deadline) {
  // The caller owns the lock, so this must not unlock it.
  struct Borrowed : std::unique_lock<std::mutex> {
    using unique_lock::unique_lock;
    ~Borrowed() { release(); }
  } held(*mutex, std::adopt_lock);
  if (deadline) return signal.wait_until(held, *deadline, is_done);
  signal.wait(held, is_done);
  return true;
}

}  // namespace upslope::acl
