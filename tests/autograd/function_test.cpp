#include <gtest/gtest.h>

#include <thread>

#include "upslope/upslope.h"

namespace upslope {
namespace {

struct Products : Function<Products> {
  static Tensors forward(Context& ctx, const std::vector<Tensor>& parts, const Tensor& factor) {
    EXPECT_FALSE(is_grad_enabled());
    EXPECT_TRUE(ctx.needs_input_grad(1));
    EXPECT_FALSE(ctx.needs_input_grad(2));
    ctx.save_variable("factor", factor);
    return {parts[0] * factor, parts[1] * factor};
  }

  static Tensors backward(Context& ctx, const Tensors& grads) {
    const auto factor = ctx.saved_variable<Tensor>("factor");
    return {grads[0] * factor, grads[1] * factor, {}};
  }
};

Tensor variable(float value) { return tensor<float>({value}).set_requires_grad(); }

TEST(Function, TakesListsAndGivesSeveralOutputs) {
  const Tensor a = variable(1);
  const Tensor b = variable(2);
  Products::apply(std::vector{a, b}, full({1}, 5))[1].backward();
  EXPECT_EQ(a.grad().item(), 0);
  EXPECT_EQ(b.grad().item(), 5);
}

TEST(Function, AChangedVariableIsAnErrorThatNamesIt) {
  const Tensor factor = full({1}, 5);
  const Tensors results = Products::apply(std::vector{variable(1), variable(2)}, factor);
  add_(factor, 1);
  try {
    results[0].backward();
    FAIL();
  } catch (const Error& error) {
    EXPECT_TRUE(std::string(error.what()).starts_with("Products: ")) << error.what();
  }
}

TEST(Engine, ThreadsShareAGraphAndALeaf) {
  const Tensor w = variable(3);
  const Tensor shared = w * w;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < 2000; ++round) (shared * 2).backward({}, true);
      });
    }
  }
  EXPECT_EQ(w.grad().item(), 4 * 2000 * 12);
}

}  // namespace
}  // namespace upslope
