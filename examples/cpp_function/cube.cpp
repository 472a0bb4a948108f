// Defines a Function in C++, and takes its first and second derivatives.
#include <upslope/upslope.h>

#include <iostream>

namespace up = upslope;

struct ScaledCube : up::Function<ScaledCube> {
  static up::Tensor forward(up::Context& ctx, const up::Tensor& x, double scale) {
    ctx.save_for_backward({x});
    ctx.save_variable("scale", scale);
    return x * x * x * scale;
  }

  static up::Tensors backward(up::Context& ctx, const up::Tensor& grad) {
    const up::Tensor x = ctx.saved_tensors()[0];
    return {grad * x * x * 3 * ctx.saved_variable<double>("scale"), {}};
  }
};

int main() try {
  const up::Tensor x = up::tensor<float>({2}).set_requires_grad();
  const up::Tensor y = ScaledCube::apply(x, 0.5);
  const up::Tensor slope = up::grad({y}, {x}, {.create_graph = true})[0];
  slope.backward();
  std::cout << y.item() << ' ' << slope.item() << ' ' << x.grad().item() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
