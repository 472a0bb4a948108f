#pragma once

#include "kernels/program.h"
#include "ops/dispatch/op.h"

namespace upslope {

// Lets an in-place operator do without a temporary. While it lives, a large elementwise call on
// this thread that reads `target`, and whose result could be written over it, does not run. It is
// kept in `call`, and returns the target in place of its result. A call that follows would take the
// target for that result, so its own is worthless.
class DeferralScope {
 public:
  struct Call {
    ProgramPtr program;  // null if no call was deferred
    Tensors inputs;
    DType compute = DType::float32;
    bool is_followed = false;  // by another large elementwise call
  };

  DeferralScope(const Tensor& target, Call& call);
  DeferralScope(const DeferralScope&) = delete;
  DeferralScope& operator=(const DeferralScope&) = delete;
  ~DeferralScope();

  // Returns the target if this thread has a scope that takes the call; else an undefined tensor.
  static Tensor offer(const ProgramPtr& program, TensorSpan inputs, DType compute, DType dtype);

 private:
  const Tensor& target_;
  Call& call_;
  DeferralScope* previous_;
};

}  // namespace upslope
