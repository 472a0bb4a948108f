#pragma once

#include "ops/op.h"
#include "upslope/grad_mode.h"

namespace upslope {

// Receives the calls that cannot run now, because a value or a size is not yet known.
class Tracer {
 public:
  virtual ~Tracer() = default;
  virtual Tensors record(const Op& op, TensorSpan inputs, const Attrs& attrs) = 0;
  // A name for a size that is known only once some data is.
  virtual Dim new_size() = 0;
};

// Null if nothing is being traced.
Tracer* tracer();

// Sets this thread's tracer while it lives; null suspends tracing.
class TracerScope {
 public:
  explicit TracerScope(Tracer* tracer);
  TracerScope(const TracerScope&) = delete;
  TracerScope& operator=(const TracerScope&) = delete;
  ~TracerScope();

 private:
  Tracer* previous_;
};

// Autograd's way into operator calls.
struct Recorder {
  // Runs the operator, and gives its outputs their history.
  Tensors (*call)(const Op& op, TensorSpan inputs, const Attrs& attrs) = nullptr;
  // For the one operator that is often too small to be worth making its attributes.
  void (*record_elementwise)(const ProgramPtr& program, DType compute, TensorSpan inputs,
                             const Tensor& output) = nullptr;
};
Recorder& recorder();

// Whether a call on these inputs must be recorded.
inline bool is_recorded(TensorSpan inputs) {
  for (const Tensor& input : inputs) {
    if (input.impl().may_need_gradient()) return is_grad_enabled();
  }
  return false;
}

// Runs the operator now if it can, and else hands it to the tracer. Autograd sees it first.
Tensors call(const Op& op, TensorSpan inputs, const Attrs& attrs);
// The same, but autograd sees at most the operators in a composite's body.
Tensors call_unrecorded(const Op& op, TensorSpan inputs, const Attrs& attrs);

// Passes Storage::is_independent on to a new tensor that was computed from `inputs`.
void inherit_independence(const Tensor& output, TensorSpan inputs);

// Work on fewer elements than this ends sooner than a BlockingScope would.
inline constexpr int64_t kLongCallElements = 32 * 1024;

inline Tensor call_one(const Op& op, const Tensors& inputs, const Attrs& attrs = {}) {
  return std::move(call(op, inputs, attrs)[0]);
}

}  // namespace upslope
