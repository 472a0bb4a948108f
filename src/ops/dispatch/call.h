// The path of an operator call. Autograd sees it first, if an input needs a gradient. It then runs
// at once, or, while a graph is being built, goes to the thread's Tracer and becomes a node.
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

// Traces eager code, for export. It receives every call, on constants too, and every in-place
// write.
class EagerTracer : public Tracer {
 public:
  EagerTracer* as_eager() final { return this; }

  virtual void write(const Tensor& target, const Tensor& value) = 0;
  // A traced proxy for a tensor that the code has just made, and so may write to.
  virtual Tensor adopt(const Tensor& fresh) = 0;
  // The tensor's data, if that follows from constants alone; else the tensor itself.
  virtual Tensor known(const Tensor& tensor) = 0;
  // What the tensor is when the code runs on the example inputs.
  virtual Tensor example_of(const Tensor& tensor) = 0;
  // Calls a pure function that must see which inputs are constants, such as an ONNX lowering.
  virtual Tensors apply(TensorSpan inputs, FunctionRef<Tensors(TensorSpan)> function) = 0;
};

// This thread's tracer; null if nothing is being traced.
Tracer* tracer();
// The same, but null unless it traces eager code.
EagerTracer* eager_tracer();

// EagerTracer::known for a proxy; any other tensor is returned as it is.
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

// The hooks that autograd installs, since this layer cannot call up into it.
struct Recorder {
  // Runs the operator, and gives its outputs their history.
  Tensors (*call)(const Op& op, TensorSpan inputs, const Attrs& attrs) = nullptr;
  // Gives history to an elementwise result. Small ones are computed without building any Attrs.
  void (*record_elementwise)(const ProgramPtr& program, DType compute, TensorSpan inputs,
                             const Tensor& output) = nullptr;
  // Writes in place as copy_() does, so that autograd knows that the target has changed.
  void (*copy)(const Tensor& target, const Tensor& source) = nullptr;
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

// Sets Storage::is_independent on a new tensor if all its floating `inputs` have it.
void inherit_independence(const Tensor& output, TensorSpan inputs);

// Work on fewer elements takes less time than releasing and retaking Python's interpreter lock.
inline constexpr int64_t kLongCallElements = 32 * 1024;

// `call`, for an operator with one output.
inline Tensor call_one(const Op& op, const Tensors& inputs, const Attrs& attrs = {}) {
  return std::move(call(op, inputs, attrs)[0]);
}

}  // namespace upslope
