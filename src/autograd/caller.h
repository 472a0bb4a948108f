// What the user called when a node was recorded. An operator may be made of others, and an error
// must name the one that stands in the user's program.
#pragma once

namespace upslope::autograd {

// The names may be null, and last as long as the process.
struct Caller {
  const char* layer = nullptr;
  const char* op = nullptr;
  // What the operator saves may be changed in place afterwards: it is copied first.
  bool allows_writes = false;
};

const Caller& current_caller();

// Sets this thread's caller while it lives.
class CallerScope {
 public:
  explicit CallerScope(const Caller& caller);
  CallerScope(const CallerScope&) = delete;
  CallerScope& operator=(const CallerScope&) = delete;
  ~CallerScope();

 private:
  Caller previous_;
};

}  // namespace upslope::autograd
