// The layers as a C++ program sees them: through the public headers only.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <vector>

#include "upslope/upslope.h"

namespace upslope {
namespace {

using Values = std::vector<double>;

void expect_tensor(const Tensor& actual, const Ints& sizes, const Values& expected) {
  ASSERT_EQ(actual.sizes(), sizes);
  const Tensor dense = contiguous(actual);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_NEAR(dense.data<double>()[i], expected[i], 1e-9) << "element " << i;
}

// 0, 1, 2... in that shape.
Tensor counting(const Shape& shape) {
  Dim count = 1;
  for (const Dim size : shape) count = count * size;
  return reshape(arange(count, DType::float64), shape);
}

TEST(Layers, ConvolutionsHonourTheirOptions) {
  const Tensor x = counting({1, 4});
  const Tensor weight = tensor<double>({1, 10}, {1, 1, 2});
  expect_tensor(conv1d(x, weight, tensor<double>({0.5})), {1, 3}, {10.5, 21.5, 32.5});
  expect_tensor(conv1d(x, weight, {}, {.stride = {2}, .padding = {1}}), {1, 3}, {0, 21, 3});
  expect_tensor(conv1d(x, weight, {}, {.dilation = {2}}), {1, 2}, {20, 31});
  expect_tensor(conv1d(x, weight, {}, {.same_padding = true}), {1, 4}, {10, 21, 32, 3});
  expect_tensor(
      conv_transpose1d(counting({1, 2}) + 1, weight, {}, {.stride = {2}, .output_padding = {1}}),
      {1, 5}, {1, 10, 2, 20, 0});
  EXPECT_THROW(conv1d(x, weight, {}, {.padding = {1}, .same_padding = true}), Error);
  EXPECT_THROW(conv2d(x, weight), Error);
}

TEST(Layers, PoolsHonourTheirOptions) {
  const Tensor x = counting({1, 3, 3});
  expect_tensor(max_pool2d(x, {2}), {1, 1, 1}, {4});
  expect_tensor(max_pool2d(x, {2}, {.ceil_mode = true}), {1, 2, 2}, {4, 5, 7, 8});
  expect_tensor(avg_pool2d(x, {2}, {.padding = {1}}), {1, 2, 2}, {0, 0.75, 2.25, 6});
  expect_tensor(avg_pool2d(x, {2}, {.padding = {1}, .count_include_pad = false}), {1, 2, 2},
                {0, 1.5, 4.5, 6});
  expect_tensor(adaptive_avg_pool2d(x, {1, 2}), {1, 1, 2}, {3.5, 4.5});
  expect_tensor(adaptive_max_pool2d(x, {2}), {1, 2, 2}, {4, 5, 7, 8});
}

TEST(Layers, BatchNormUpdatesItsStatisticsOnlyInTraining) {
  const Tensor x = tensor<double>({1, 5}, {2, 1});
  const Tensor mean = zeros({1}, DType::float64);
  const Tensor variance = ones({1}, DType::float64);
  expect_tensor(batch_norm(x, mean, variance, {.training = true, .momentum = 0.5, .eps = 0}),
                {2, 1}, {-1, 1});
  expect_tensor(batch_norm(x, mean, variance, {.eps = 4.5}), {2, 1}, {-0.5 / 3, 3.5 / 3});
  expect_tensor(cat({mean, variance}), {2}, {1.5, 4.5});
  EXPECT_THROW(batch_norm(x, {}, {}), Error);
}

TEST(Layers, NormsTablesAndAttention) {
  const Tensor x = tensor<double>({1, 7, -2, 2}, {1, 4});
  expect_tensor(group_norm(x, 2, {}, {}, 0), {1, 4}, {-1, 1, -1, 1});
  expect_tensor(rms_norm(reshape(x, {2, 2}), {2}, {}, 0), {2, 2}, {0.2, 1.4, -1, 1});
  expect_tensor(linear(x, counting({1, 4})), {1, 1}, {9});

  const Tensor table = counting({3, 1}).set_requires_grad();
  const Tensor rows = embedding(tensor<int64_t>({2, 1, 2}), table, 1);
  sum(rows).backward();
  expect_tensor(rows, {3, 1}, {2, 1, 2});
  expect_tensor(table.grad(), {3, 1}, {0, 0, 2});

  const Tensor keys = counting({2, 1});
  expect_tensor(
      scaled_dot_product_attention(keys, keys, keys + 4, {.is_causal = true, .scale = std::log(3)}),
      {2, 1}, {4, 4.75});
}

// Compares backward with central differences along a random direction.
void expect_gradient(const char* name, const Ints& sizes,
                     const std::function<Tensor(const Tensor&)>& layer) {
  const Tensor x = randn(sizes, DType::float64).set_requires_grad();
  const Tensor direction = randn(sizes, DType::float64);
  const Tensor result = layer(x);
  const Tensor weights = randn(result.sizes(), DType::float64);
  result.backward(weights);
  const auto moved = [&](double step) {
    return sum(layer(x.detach() + direction * step) * weights).item();
  };
  EXPECT_NEAR(sum(x.grad() * direction).item(), (moved(1e-6) - moved(-1e-6)) / 2e-6, 1e-6) << name;
}

TEST(Layers, GradientsMatchFiniteDifferences) {
  manual_seed(0);
  const Ints image{2, 2, 4, 4};
  const Tensor other = randn({2, 2, 3, 3}, DType::float64);
  using X = const Tensor&;
  expect_gradient("conv input", image, [&](X x) { return conv2d(x, other, {}, {.padding = {1}}); });
  expect_gradient("conv weight", {4, 1, 2, 2},
                  [&](X w) { return conv2d(other, w, {}, {.groups = 2}); });
  expect_gradient("transposed", image,
                  [&](X x) { return conv_transpose2d(x, other, {}, {.stride = {2, 1}}); });
  expect_gradient("max_pool", image, [](X x) { return max_pool3d(x, {2}); });
  expect_gradient("avg_pool", image, [](X x) { return avg_pool2d(x, {3}, {.stride = {1}}); });
  expect_gradient("adaptive", image,
                  [](X x) { return adaptive_avg_pool2d(x, {3}) * adaptive_max_pool2d(x, {3}); });
  expect_gradient("batch_norm", image,
                  [](X x) { return batch_norm(x, {}, {}, {.training = true}); });
  expect_gradient("group_norm", {2}, [&](X w) { return group_norm(other, 2, w, w); });
  expect_gradient("rms_norm", image, [](X x) { return rms_norm(x, {4}); });
  expect_gradient("linear", {5, 3}, [&](X w) { return linear(other, w); });
  expect_gradient("attention", image,
                  [](X x) { return scaled_dot_product_attention(x, x, x, {.is_causal = true}); });
}

}  // namespace
}  // namespace upslope
