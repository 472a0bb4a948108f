#pragma once

#include "ops/op.h"

namespace upslope {

// Receives the calls that cannot run now, because a value or a size is not yet known.
class Tracer {
 public:
  virtual ~Tracer() = default;
  virtual Tensors record(const Op& op, TensorSpan inputs, const Attrs& attrs) = 0;
};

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

// Runs the operator now if it can, and else hands it to the tracer.
Tensors call(const Op& op, TensorSpan inputs, const Attrs& attrs);

inline Tensor call_one(const Op& op, const Tensors& inputs, const Attrs& attrs = {}) {
  return std::move(call(op, inputs, attrs)[0]);
}

// Writes `source`, broadcast and converted, over the elements of `target`, unseen by any hook.
void overwrite(const Tensor& target, const Tensor& source);

}  // namespace upslope
