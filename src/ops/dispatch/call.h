#pragma once

#include "core/function_ref.h"
#include "ops/dispatch/op.h"
#include "upslope/grad_mode.h"

namespace upslope {

class EagerTracer;

// Receives the calls that cannot run now, because a value or a size is not yet known.
class Tracer {
 public:
  virtual ~Tracer() = default;
  virtual Tensors record(const Op& op, TensorSpan inputs, const Attrs& attrs) = 0;
  // A name for a size that is known only once some data is.
  virtual Dim new_size() = 0;
  virtual EagerTracer* as_eager() { return nullptr; }
};

// Receives every call and write of code that was written to run at once.
class EagerTracer : public Tracer {
 public:
  EagerTracer* as_eager() final { return this; }

  virtual void write(const Tensor& target, const Tensor& value) = 0;
  // A stand-in for a tensor that the code has just made, and so may write to.
  virtual Tensor adopt(const Tensor& fresh) = 0;
  // Its data, if that follows from constants alone; else the tensor itself.
  virtual Tensor known(const Tensor& tensor) = 0;
  // What the tensor is when the code runs on the example inputs.
  virtual Tensor example_of(const Tensor& tensor) = 0;
  // Calls a pure function that tells constants from traced tensors, as an importer does.
  virtual Tensors apply(TensorSpan inputs, FunctionRef<Tensors(TensorSpan)> function) = 0;
};

// Null if nothing, or no eager code, is being traced.
Tracer* tracer();
EagerTracer* eager_tracer();

// The tensor with its data, if a stand-in has any.
inline Tensor known(const Tensor& tensor) {
  EagerTracer* const eager = is_traced(tensor) ? eager_tracer() : nullptr;
  return eager != nullptr ? eager->known(tensor) : tensor;
}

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
