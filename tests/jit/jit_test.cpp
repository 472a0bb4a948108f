#include "upslope/jit.h"

#include <gtest/gtest.h>

#include <random>

#include "jit/strided_view.h"
#include "ops/dispatch/call.h"
#include "upslope/upslope.h"

namespace upslope {
namespace {

double distance(const Tensor& a, const Tensor& b) { return sum(abs(a - b)).item(); }

TEST(Jit, GivesEagersValuesAndGradients) {
  int traces = 0;
  const auto function = [&](const Tensors& x) {
    ++traces;
    return Tensors{sum(x[0] * tanh(softplus(x[0])), {1})};
  };
  const Jit fast(function);
  for (const int64_t rows : {3, 3, 4, 5, 6}) {
    const Tensor x = randn({rows, 7}).set_requires_grad();
    const Tensor actual = fast({x})[0];
    const Tensor expected = sum(x * tanh(softplus(x)), {1});
    EXPECT_LT(distance(actual, expected), 1e-4);
    EXPECT_LT(distance(grad({sum(actual)}, {x})[0], grad({sum(expected)}, {x})[0]), 1e-4);
  }
  EXPECT_EQ(traces, 2);
  EXPECT_NE(fast.explain().find("[s0, 7]"), std::string::npos);
}

TEST(Jit, ReadsCapturedTensorsAnew) {
  Tensor weight = full({2}, 3.0);
  const Jit fast([&](const Tensors& x) { return Tensors{sum(x[0] * weight)}; });
  // The first trace cannot tell its argument from what it captures.
  EXPECT_EQ(fast({weight})[0].item(), 18);
  EXPECT_EQ(fast({ones({2})})[0].item(), 6);
  mul_(weight, 2);
  EXPECT_EQ(fast({ones({2})})[0].item(), 12);
  weight = full({2}, 1.0);
  EXPECT_EQ(fast({ones({2})})[0].item(), 2);
}

TEST(Jit, RefusesToReadValuesOrFallsBack) {
  const auto function = [](const Tensors& x) { return Tensors{x[0] * (x[0] + 1).item()}; };
  EXPECT_THROW(Jit{function}({ones({1})}), Error);
  const Jit lenient(function, /*fallback=*/true);
  EXPECT_EQ(lenient({full({1}, 2.0)})[0].item(), 6);
  EXPECT_EQ(lenient({full({1}, 3.0)})[0].item(), 12);
}

TEST(StridedView, FindsAnyChainOfSlicesAndPermutations) {
  std::mt19937 random(0);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 500; ++round) {
    const Ints sizes{1 + below(4), 1 + below(5), 1 + below(6)};
    const Tensor whole =
        transpose(reshape(arange(sizes[0] * sizes[1] * sizes[2]), to_shape(sizes)), 0, below(3));
    Tensor view = whole;
    for (int step = 0; step < 3; ++step) {
      const int64_t axis = below(3);
      view = slice(view, axis, below(view.size(axis)), std::nullopt,
                   below(2) == 0 ? 1 + below(3) : -1);
      view = transpose(view, axis, below(3));
    }
    const auto steps =
        jit::steps_to_view(layout_of(whole), layout_of(view), view.impl().offset / 8);
    ASSERT_TRUE(steps.has_value()) << round;
    Tensor again = whole;
    for (const auto& [op, attrs] : steps.value_or(std::vector<jit::ViewStep>()))
      again = call_one(*op, {again}, attrs);
    EXPECT_EQ(again.sizes(), view.sizes());
    EXPECT_EQ(distance(again, view), 0);
  }
}

}  // namespace
}  // namespace upslope
