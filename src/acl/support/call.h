// What every function of the API has round it: one lock, and errors turned into codes.
#pragma once

#include <chrono>
#include <condition_variable>
#include <optional>

#include "acl/acl.h"
#include "core/error.h"
#include "core/function_ref.h"
#include "core/locks.h"

namespace upslope::acl {

class Failure : public Error {
 public:
  Failure(aclError code, const std::string& message, bool is_routine = false)
      : Error(message), code(code), is_routine(is_routine) {}

  aclError code;
  bool is_routine;  // correct programs meet it, so it is not logged as an error
};

template <typename... Args>
[[noreturn, gnu::cold]] void refuse(aclError code, fmt::format_string<const Args&...> format,
                                    const Args&... args) {
  throw Failure(code, fmt::vformat(format, fmt::make_format_args(args...)));
}

// Runs `action`, and gives that code to an Error that has none.
template <typename Action>
decltype(auto) with_code(aclError code, const Action& action) {
  try {
    return action();
  } catch (const Failure&) {
    throw;
  } catch (const Error& error) {
    throw Failure(code, error.what());
  }
}

template <typename T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse(ACL_ERROR_INVALID_PARAM, "{} is null", name);
  return *pointer;
}

// Runs an API function's body under the lock.
aclError status_of(const char* function, FunctionRef<void()> body);

// The same, for a function that returns a value and has no code to fail with.
template <typename T, typename Body>
T value_of(const char* function, T fallback, const Body& body) {
  status_of(function, [&] { fallback = body(); });
  return fallback;
}

// The API function that this thread is in.
const char* current_function();

// This thread's last failure.
std::string& recent_error();

// Holds the lock that guards all of the library's state, unless this thread has it already.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked();

 private:
  bool was_held_;
};

// Lets go of the lock, for copies, runs and the program's own code.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();
};

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

// The API's timeouts are in milliseconds, and -1 is none.
Deadline deadline_after(int32_t timeout);

// Lets go of the lock until `is_done`, which is asked again at each notification. False if late.
bool wait(std::condition_variable& signal, FunctionRef<bool()> is_done, Deadline deadline = {});

// The process's one T, for use under the lock. It is never destroyed, since programs release things
// from their own destructors at exit. A forked child has none of the threads, so it starts afresh.
template <typename T>
T& state() {
  static T* current = nullptr;
  static int made_at = -1;
  if (made_at != fork_count()) {
    current = new T();
    made_at = fork_count();
  }
  return *current;
}

}  // namespace upslope::acl
