/// @file
/// Compiling a function of tensors, forward and backward.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "upslope/tensor.h"

namespace upslope {

/// A function that is traced on its first call, and then runs as fused kernels.
///
/// It gives the function's own results and gradients, and is one node to autograd. It is traced
/// again for other types, strides or devices, and a size that has changed once becomes symbolic.
/// Captured tensors are read anew on each call, and writes to them take effect. Anything else that
/// the function reads, such as a captured `double` or which tensor a variable holds, stays as it
/// was when traced.
///
/// Copies share their traces. Any number of threads may call it at once.
///
/// ```cpp
/// const Jit mish([](const Tensors& x) { return Tensors{x[0] * tanh(softplus(x[0]))}; });
/// sum(mish({x})[0]).backward();
/// ```
class Jit {
 public:
  /// What cannot be traced, such as reading a value, throws. With `fallback`, the function runs
  /// eagerly instead, after one warning on the standard error stream.
  explicit Jit(std::function<Tensors(const Tensors&)> function, bool fallback = false);

  /// Calls the function. No argument or result may be undefined.
  Tensors operator()(const Tensors& arguments) const;
  /// For each trace: why it was made, its kernels, and what it saves for backward.
  std::string explain() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace upslope
