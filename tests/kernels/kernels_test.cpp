// The kernels on each instruction set, against plain loops in float64. `make test-arm` runs these
// where there is no Python.
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>

#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/simd/targets.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/gemm/quantized.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Values = std::vector<double>;

Values values_of(const Tensor& x) {
  const Tensor wide = contiguous(cast(x, DType::float64));
  return {wide.data<double>(), wide.data<double>() + wide.numel()};
}

void expect_close(const Tensor& result, const Values& expected, double tolerance) {
  const Values actual = values_of(result);
  ASSERT_EQ(actual.size(), expected.size());
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], tolerance * largest) << "at " << i;
}

struct Layer {
  int64_t inputs, outputs, groups, window, stride;
};
constexpr int64_t kSide = 15;
constexpr Layer kLayers[] = {{3, 20, 1, 3, 2}, {70, 33, 1, 1, 1},  {50, 40, 1, 3, 1},
                             {8, 12, 2, 3, 1}, {19, 19, 19, 3, 1}, {32, 32, 32, 5, 2}};

Sliding sliding_for(const Layer& layer) {
  return {{layer.stride, layer.stride}, {1, 1}, {1, 1}, {1, 1}};
}

Values convolve(const Values& x, const Values& weights, const Layer& layer) {
  const auto [inputs, outputs, groups, window, stride] = layer;
  const int64_t side = (kSide + 2 - window) / stride + 1;
  const int64_t taps = window * window;
  const int64_t depth = inputs / groups * taps;
  Values sums(outputs * side * side);
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const int64_t out = i / side / side;
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t in = out / (outputs / groups) * (inputs / groups) + k / taps;
      const int64_t y = i / side % side * stride + k % taps / window - 1;
      const int64_t across = i % side * stride + k % window - 1;
      if (std::min(y, across) < 0 || std::max(y, across) >= kSide) continue;
      sums[i] += x[(in * kSide + y) * kSide + across] * weights[out * depth + k];
    }
  }
  return sums;
}

class Kernels : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { cpu::select_target(GetParam()); }
  void TearDown() override { cpu::select_target(cpu::available_targets()[0]); }

  Tensor uniform(const Ints& sizes, float low = -1, float high = 1) {
    std::vector<float> values(contiguous_layout(DType::float32, sizes).count());
    for (float& value : values) value = std::uniform_real_distribution(low, high)(random_);
    return tensor(values, sizes);
  }
  Tensor filters(const Layer& layer, float limit) {
    return uniform({layer.outputs, layer.inputs / layer.groups, layer.window, layer.window}, -limit,
                   limit);
  }

 private:
  std::mt19937 random_;
};

TEST_P(Kernels, Convolve) {
  for (const Layer& layer : kLayers) {
    const Tensor x = uniform({1, layer.inputs, kSide, kSide});
    const Tensor weights = filters(layer, 1);
    expect_close(conv(x, weights, {}, sliding_for(layer), layer.groups),
                 convolve(values_of(x), values_of(weights), layer), 1e-5);
  }
}

TEST_P(Kernels, PoolIntegersExactly) {
  const Sliding plain{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const Tensor sums = sum_pool(full({1, 1, 17, 17}, 65535, DType::uint16), {17, 17}, plain, false);
  EXPECT_EQ(sums.item(), 65535 * 17 * 17 % 65536);
  const Tensor tops = max_pool(ones({1, 1, 1}, DType::int8), {1}, {{1}, {1}, {1}, {0}}, false);
  EXPECT_EQ(amin(tops).item(), -128);
}

TEST_P(Kernels, NormalizeRows) {
  const Tensor x = randn({3, 147}) + 5;
  const Tensor weight = randn({147});
  const Tensor wide = layer_norm(cast(x, DType::float64), {147}, weight, weight);
  EXPECT_LT(amax(abs(layer_norm(x, {147}, weight, weight) - wide)).item(), 1e-5);
}

TEST(Blocks, StartsDoNotOverflow) {
  EXPECT_EQ(cpu::even_start(int64_t{1} << 36, int64_t{1} << 35, int64_t{1} << 34),
            int64_t{1} << 35);
}

TEST_P(Kernels, ConvolveQuantizedNumbers) {
  for (const Layer& layer : kLayers) {
    const Tensor x = floor(uniform({1, layer.inputs, kSide, kSide}, 0, 256));
    const Tensor weights = round(filters(layer, 127));
    const Tensor packed = pack_conv_weights(weights, layer.groups);
    const Values expected = convolve(values_of(x - 37), values_of(weights), layer);
    Attrs attrs = to_attrs(sliding_for(layer));
    attrs.set("groups", layer.groups);
    const Tensor bias = zeros({layer.outputs});
    expect_close(quantized_gemm({.x = cast(x, DType::uint8),
                                 .x_zero_point = 37,
                                 .packed = cast(packed, DType::int8),
                                 .bias = bias},
                                attrs),
                 expected, 0);
    expect_close(quantized_gemm({.x = cast(x - 37, DType::bfloat16),
                                 .packed = cast(packed, DType::bfloat16),
                                 .bias = bias},
                                attrs),
                 expected, 1e-6);
  }
}

TEST_P(Kernels, ConvolveSmallBytesExactly) {
  for (const Layer& layer : kLayers) {
    for (const int largest : {32, 64}) {  // for 16-bit sums of four products, and of two
      const Tensor x = floor(uniform({1, layer.inputs, kSide, kSide}, 250, 256));
      const Tensor weights = sign(filters(layer, 1)) * largest;
      const Tensor packed = cast(pack_conv_weights(weights, layer.groups), DType::int8);
      Attrs attrs = to_attrs(sliding_for(layer));
      attrs.set("groups", layer.groups);
      expect_close(
          quantized_gemm(
              {.x = cast(x, DType::uint8), .packed = packed, .bias = zeros({layer.outputs})},
              attrs),
          convolve(values_of(x), values_of(weights), layer), 0);
    }
  }
}

TEST_P(Kernels, Multiply) {
  constexpr int64_t kDepth = 700;
  for (const auto& [rows, columns] : {std::pair(1, 130), {2, 17}, {61, 48}}) {
    const Tensor left = transpose(uniform({kDepth, rows}), 0, 1);
    const Tensor right = uniform({kDepth, columns});
    const Values a = values_of(left);
    const Values b = values_of(right);
    Values expected(rows * columns);
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      for (int64_t k = 0; k < kDepth; ++k)
        expected[i] += a[i / columns * kDepth + k] * b[k * columns + i % columns];
    }
    expect_close(matmul(left, right), expected, 1e-5);
  }
}

TEST_P(Kernels, Activate) {
  const Tensor x = uniform({1003}, -9, 9);
  const auto check = [&](const Tensor& result, double (*formula)(double)) {
    Values expected = values_of(x);
    for (double& value : expected) value = formula(value);
    expect_close(result, expected, 3e-7);
  };
  check(gelu(x), [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; });
  check(silu(x), [](double v) { return v / (1 + std::exp(-v)); });
  check(hardswish(x), [](double v) { return v * std::clamp(v / 6 + 0.5, 0.0, 1.0); });
  check(tanh(x), [](double v) { return std::tanh(v); });
  for (const Tensor& result : {gelu(x * NAN), silu(x * NAN), hardswish(x * NAN), relu(x * NAN)}) {
    EXPECT_TRUE(std::ranges::all_of(values_of(result), [](double v) { return std::isnan(v); }));
  }
}

TEST_P(Kernels, Reduce) {
  for (const int64_t length : {3, 67, 5000}) {
    const Tensor x = uniform({21, length}, -30, 30);
    const Values values = values_of(x);
    Values expected(21);
    for (int64_t i = 0; i < std::ssize(values); ++i) expected[i / length] += std::exp(values[i]);
    for (double& sum : expected) sum = std::log(sum);
    expect_close(logsumexp(x, {1}), expected, 3e-7);
    expect_close(logsumexp(contiguous(transpose(x, 0, 1)), {0}), expected, 3e-7);
  }
}

INSTANTIATE_TEST_SUITE_P(EachTarget, Kernels, testing::ValuesIn(cpu::available_targets()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace upslope
