/// @file
/// Gradients. Operators on tensors that require them are recorded, and `backward` walks that
/// record. A `Function` adds an operator with a gradient of its own.
#pragma once

#include <any>
#include <functional>
#include <optional>
#include <string>
#include <typeinfo>
#include <vector>

#include "upslope/error.h"
#include "upslope/grad_mode.h"
#include "upslope/tensor.h"

namespace upslope {

/// The settings of `backward` and `grad`.
struct BackwardOptions {
  /// The gradient of each output, from which the pass starts. An output with one element needs
  /// none.
  Tensors grad_outputs;
  /// Keeps the saved tensors, for another pass through the graph. The default is `create_graph`.
  std::optional<bool> retain_graph;
  /// Records the backward pass, so that the gradients can themselves be differentiated.
  bool create_graph = false;
  /// Makes `grad` return an undefined tensor, rather than throw, for an input that the outputs do
  /// not depend on.
  bool allow_unused = false;
};

/// Differentiates the outputs, and adds to `Tensor::grad` of each leaf that they were computed
/// from.
void backward(const Tensors& outputs, const BackwardOptions& options = {});
/// Differentiates the outputs, and returns the gradient of each input. No `Tensor::grad` changes.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const BackwardOptions& options = {});

/// What one call of a `Function` keeps from its forward for its backward.
class Context {
 public:
  /// Adds to `saved_tensors`, during forward. Any of the tensors may be undefined.
  virtual void save_for_backward(const Tensors& tensors) = 0;
  /// The saved tensors, in order. Throws if one was changed in place after forward.
  virtual Tensors saved_tensors() const = 0;

  /// Keeps any copyable value under a name. A `Tensor` is checked for changes as a saved one is,
  /// but tensors inside other values are not, so keep none there.
  template <typename T>
  void save_variable(const std::string& name, T value) {
    static_assert(!std::is_same_v<T, Tensors> && !std::is_same_v<T, std::vector<Tensor>>,
                  "keep lists of tensors with save_for_backward");
    set_variable(name, std::move(value));
  }
  /// The value that `save_variable` kept. Throws if there is none, or if `T` is not exactly its
  /// type.
  template <typename T>
  T saved_variable(const std::string& name) const {
    return std::any_cast<T>(variable(name, typeid(T)));
  }

  /// Whether an argument of forward requires a gradient. `index` counts as backward's results do,
  /// with one for each element of a list of tensors.
  virtual bool needs_input_grad(size_t index) const = 0;
  /// Declares that forward changed this input in place. Forward must also return it.
  virtual void mark_dirty(const Tensor& input) = 0;
  /// Declares that this output has no gradient, so that it will not require one.
  virtual void mark_non_differentiable(const Tensor& output) = 0;
  /// With false, backward gets an undefined tensor for an unused output, rather than zeros.
  virtual void set_materialize_grads(bool materialize) = 0;

 protected:
  ~Context() = default;

 private:
  virtual void set_variable(const std::string& name, std::any value) = 0;
  virtual std::any variable(const std::string& name, const std::type_info& type) const = 0;
};

namespace detail {

using Backward = Tensors (*)(Context& ctx, const Tensors& grads);
Tensors apply_function(const std::type_info& function, const Tensors& inputs,
                       const std::function<Tensors(Context&)>& forward, Backward backward);

template <typename T>
Tensors to_tensors(const T& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return {value};
  } else if constexpr (std::is_same_v<T, Tensors> || std::is_same_v<T, std::vector<Tensor>>) {
    return Tensors(value.begin(), value.end());
  } else {
    return Tensors(1);
  }
}

}  // namespace detail

/// The base of an operator with a gradient of its own. `Derived` defines two static functions, each
/// of which returns a `Tensor`, `Tensors` or a vector of tensors:
///
/// - `forward(Context&, arguments...)` computes the results, and is not recorded.
/// - `backward(Context&, const Tensors& grads)` gets a gradient for each result; with one result it
///   may take a `Tensor`. It returns a gradient for each argument: an undefined tensor for one that
///   has none, and one for each element of a list of tensors.
///
/// ```cpp
/// struct Cube : upslope::Function<Cube> {
///   static Tensor forward(Context& ctx, const Tensor& x) {
///     ctx.save_for_backward({x});
///     return x * x * x;
///   }
///   static Tensor backward(Context& ctx, const Tensor& grad) {
///     return grad * 3 * square(ctx.saved_tensors()[0]);
///   }
/// };
///
/// sum(Cube::apply(x)).backward();
/// ```
template <typename Derived>
struct Function {
  /// Calls `forward`, and records the call so that gradients go through `backward`.
  template <typename... Arguments>
  static auto apply(const Arguments&... arguments) {
    Tensors inputs;
    const auto add = [&](const Tensors& more) { inputs.append(more.begin(), more.end()); };
    (add(detail::to_tensors(arguments)), ...);
    const Tensors outputs = detail::apply_function(
        typeid(Derived), inputs,
        [&](Context& ctx) { return detail::to_tensors(Derived::forward(ctx, arguments...)); },
        call_backward);
    using Result = std::decay_t<decltype(Derived::forward(std::declval<Context&>(), arguments...))>;
    if constexpr (std::is_same_v<Result, Tensor>) {
      return outputs[0];
    } else {
      return Result(outputs.begin(), outputs.end());
    }
  }

 private:
  static Tensors call_backward(Context& ctx, const Tensors& grads) {
    if constexpr (requires { Derived::backward(ctx, grads); }) {
      return detail::to_tensors(Derived::backward(ctx, grads));
    } else {
      if (grads.size() != 1)
        throw Error("a Function with several outputs needs a backward that takes Tensors");
      return detail::to_tensors(Derived::backward(ctx, grads[0]));
    }
  }
};

}  // namespace upslope
