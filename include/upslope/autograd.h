// Gradients. Operators on tensors that require them are recorded, and a Function adds an operator
// with a gradient of its own:
//
//   struct Cube : upslope::Function<Cube> {
//     static Tensor forward(Context& ctx, const Tensor& x) {
//       ctx.save_for_backward({x});
//       return x * x * x;
//     }
//     static Tensor backward(Context& ctx, const Tensor& grad) {
//       return grad * 3 * square(ctx.saved_tensors()[0]);
//     }
//   };
//   sum(Cube::apply(x)).backward();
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

struct BackwardOptions {
  // One for each output; an output with one element needs none.
  Tensors grad_outputs;
  // Keeps the saved tensors for another pass. By default, only if create_graph is set.
  std::optional<bool> retain_graph;
  // Records the backward pass, so that the gradients can be differentiated.
  bool create_graph = false;
  // grad() gives an undefined tensor for an input that the outputs do not depend on.
  bool allow_unused = false;
};

// Adds to grad() of each tensor that the outputs were computed from.
void backward(const Tensors& outputs, const BackwardOptions& options = {});
// Returns the gradients of these inputs instead.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const BackwardOptions& options = {});

// What a Function's forward leaves for its backward.
class Context {
 public:
  // Any may be undefined. Reading one that has changed since is an error.
  virtual void save_for_backward(const Tensors& tensors) = 0;
  virtual Tensors saved_tensors() const = 0;

  // A Tensor is guarded as above. Tensors inside other values are not, so keep none there.
  template <typename T>
  void save_variable(const std::string& name, T value) {
    static_assert(!std::is_same_v<T, Tensors> && !std::is_same_v<T, std::vector<Tensor>>,
                  "keep lists of tensors with save_for_backward");
    set_variable(name, std::move(value));
  }
  template <typename T>
  T saved_variable(const std::string& name) const {
    return std::any_cast<T>(variable(name, typeid(T)));
  }

  // Counts forward's arguments as backward's results do.
  virtual bool needs_input_grad(size_t index) const = 0;
  // Says that forward changed this input in place, and returns it.
  virtual void mark_dirty(const Tensor& input) = 0;
  virtual void mark_non_differentiable(const Tensor& output) = 0;
  // If false, the gradient of an unused output is undefined rather than zeros.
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

// Derived has two static functions, each of which returns a Tensor, Tensors or a vector of them.
//   forward(Context&, arguments...)
//   backward(Context&, const Tensors& grads), or (Context&, const Tensor& grad) for one output
// backward gives a gradient for each argument: an undefined Tensor for one that has none, and one
// for each element of a list of tensors.
template <typename Derived>
struct Function {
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
