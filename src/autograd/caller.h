// The layer and the operator that the user called, as each node notes them. One operator may record
// many nodes, and an error must name the call that appears in the user's program.
#pragma once

namespace upslope::autograd {

// Either name may be null. Both must live as long as the process.
struct Caller {
  const char* layer = nullptr;
  const char* op = nullptr;
  // Whether the program may write to the tensors that this operator saves; see Snapshot. Set where
  // we save a tensor and PyTorch does not, so that programs written for PyTorch still run.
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
