// The elementwise loops on each instruction set, against the C library. The Python tests go
// further, but `make test-arm` runs only these.
#include "ops/elementwise/elementwise.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "kernels/cpu/simd/targets.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Values = std::vector<double>;

Values values_of(const Tensor& x) {
  const Tensor wide = contiguous(cast(x, DType::float64));
  return {wide.data<double>(), wide.data<double>() + wide.numel()};
}

class Elementwise : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kSide = 47;

  void SetUp() override { cpu::select_target(GetParam()); }
  void TearDown() override { cpu::select_target(cpu::available_targets()[0]); }

  // A square of numbers whose sizes run from 2^low to 2^high.
  Tensor numbers(DType dtype, double low, double high) {
    Values values(kSide * kSide);
    for (double& value : values) {
      value = std::exp2(std::uniform_real_distribution(low, high)(random_));
      if (random_() % 2 == 0) value = -value;
    }
    return cast(tensor(values, {kSide, kSide}), dtype);
  }

 private:
  std::mt19937 random_;
};

TEST_P(Elementwise, Functions) {
  const std::pair<ScalarOp, double (*)(double, double)> functions[] = {
      {ScalarOp::sin, [](double x, double) { return std::sin(x); }},
      {ScalarOp::cos, [](double x, double) { return std::cos(x); }},
      {ScalarOp::atan, [](double x, double) { return std::atan(x); }},
      {ScalarOp::expm1, [](double x, double) { return std::expm1(x); }},
      {ScalarOp::log, [](double x, double) { return std::log(x); }},
      {ScalarOp::log1p, [](double x, double) { return std::log1p(x); }},
      {ScalarOp::tanh, [](double x, double) { return std::tanh(x); }},
      {ScalarOp::erf, [](double x, double) { return std::erf(x); }},
      {ScalarOp::pow, [](double x, double y) { return std::pow(x, y); }},
      {ScalarOp::fmod, [](double x, double y) { return std::fmod(x, y); }}};
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensors inputs{numbers(dtype, -20, 50), numbers(dtype, -4, 2)};
    const Values x = values_of(inputs[0]);
    const Values y = values_of(inputs[1]);
    const double tolerance = dtype == DType::float32 ? 0x1p-21 : 0x1p-50;
    for (const auto& [op, function] : functions) {
      const Values actual = values_of(
          elementwise(program_of(op), TensorSpan(inputs).first(info(op).arity), dtype, dtype));
      for (size_t i = 0; i < x.size(); ++i) {
        const double exact = function(x[i], y[i]);
        const double rounded = dtype == DType::float32 ? static_cast<float>(exact) : exact;
        if (actual[i] == rounded || (std::isnan(actual[i]) && std::isnan(exact))) continue;
        ASSERT_NEAR(actual[i], exact, tolerance * std::abs(exact) + 1e-44)
            << info(op).name << " of " << x[i];
      }
    }
  }
}

TEST_P(Elementwise, NarrowTypesGiveWhatWideOnesDo) {
  using Binary = Tensor (*)(const Tensor&, const Tensor&);
  for (const DType dtype :
       {DType::uint8, DType::int8, DType::int16, DType::int32, DType::bfloat16}) {
    const Tensor a = numbers(dtype, 0, 30);
    const Tensor b = transpose(numbers(dtype, 0, 6), 0, 1);
    const DType wide = is_floating(dtype) ? DType::float32 : DType::int64;
    for (const Binary call : std::initializer_list<Binary>{add, mul, maximum, lt, remainder}) {
      const Tensor actual = call(a, b);
      EXPECT_EQ(values_of(actual),
                values_of(cast(call(cast(a, wide), cast(b, wide)), actual.dtype())));
    }
  }
}

TEST_P(Elementwise, Transpose) {
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
    for (const int64_t rows : {2, 3, 5, 9, 47}) {
      const Tensor x = slice(numbers(dtype, 0, 7), 0, 0, rows);
      const Values given = values_of(x);
      const Values turned = values_of(contiguous(transpose(x, 0, 1)));
      for (int64_t i = 0; i < rows * kSide; ++i)
        ASSERT_EQ(turned[i % kSide * rows + i / kSide], given[i]);
    }
  }
}

TEST_P(Elementwise, ASeedKeepsItsDraws) {
  manual_seed(7);
  EXPECT_EQ(values_of(rand({5}))[4], 0.006075084209442139);
  manual_seed(7);
  EXPECT_NEAR(values_of(randn({3}, DType::float64))[2], 0.48231604747901297, 1e-15);
}

INSTANTIATE_TEST_SUITE_P(EachTarget, Elementwise, testing::ValuesIn(cpu::available_targets()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace upslope
