// A decoder's kernels on each instruction set, against the bodies of their operators.
#include <gtest/gtest.h>

#include "kernels/cpu/simd/targets.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/block_weights.h"
#include "ops/gemm/kv_cache.h"
#include "ops/reduce/normalization.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

class DecoderKernels : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    cpu::select_target(GetParam());
    manual_seed(0);
  }
  void TearDown() override { cpu::select_target(cpu::available_targets()[0]); }

  static void expect_kernel_matches_body(const Op& op, const Tensors& inputs, const Attrs& attrs) {
    const Tensor expected = op.body(inputs, attrs)[0];
    const Tensor actual = call_one(op, inputs, attrs);
    ASSERT_EQ(actual.shape(), expected.shape());
    EXPECT_LE(amax(abs(actual - expected)).item(), 2e-5 * amax(abs(expected)).item());
  }
};

TEST_P(DecoderKernels, MultiplyBlocks) {
  for (const int64_t bits : {4, 8}) {
    for (const int64_t block_size : {16, 64}) {
      const Ints blocks{41, ceil_div(300, block_size)};
      const BlockWeights weights =
          pack_block_weights(randint(0, 1 << bits, {41, 300}, DType::uint8), randn(blocks),
                             randint(0, 1 << bits, blocks), bits, block_size);
      for (const int64_t rows : {1, 2, 11}) {
        for (const int64_t rounds_input : {0, 1}) {
          SCOPED_TRACE(testing::PrintToString(std::tuple(bits, block_size, rows, rounds_input)));
          expect_kernel_matches_body(
              kBlockMatmulOp,
              {randn({rows, 300}), weights.codes, randn({41}), weights.scales, weights.zero_points},
              {{"bits", bits},
               {"depth", weights.depth},
               {"rounds_input", rounds_input},
               {"epilogue", program_of(ScalarOp::relu)}});
        }
      }
    }
  }
}

TEST_P(DecoderKernels, AttendToACache) {
  for (const DType dtype : {DType::float32, DType::float16}) {
    for (const int64_t count : {1, 3, 70}) {
      for (const int64_t window : {0, 50}) {
        SCOPED_TRACE(testing::PrintToString(std::tuple(to_string(dtype), count, window)));
        expect_kernel_matches_body(
            kCachedAttentionOp,
            {randn({2, 6, count, 20}), randn({2, 2, 300, 20}, dtype), randn({2, 2, 300, 70}, dtype),
             tensor<int64_t>({290, 2}), randn({6, count, 300})},
            {{"scale", 0.3},
             {"score", program_of(ScalarOp::add)},
             {"causal", int64_t{1}},
             {"window", window},
             {"zeroes_nan", int64_t{0}}});
      }
    }
  }
}

TEST_P(DecoderKernels, ExtendACache) {
  for (const int64_t capacity : {6, 11}) {
    expect_kernel_matches_body(kExtendCacheOp,
                               {randn({2, 3, 6, 5}), randn({2, 3, 4, 5}), tensor<int64_t>({6, 2})},
                               {{"capacity", Shape{capacity}}});
  }
}

TEST_P(DecoderKernels, RotateAndNormalize) {
  for (const int64_t interleaved : {0, 1}) {
    expect_kernel_matches_body(
        *find_op("rotary_embedding"),
        {randn({2, 3, 4, 50}), randn({9, 21}), randn({9, 21}), randint(0, 9, {2, 4})},
        {{"interleaved", interleaved}});
  }
  expect_kernel_matches_body(kRmsNormOp, {randn({3, 77}), randn({77})}, {{"epsilon", 0.1}});
}

INSTANTIATE_TEST_SUITE_P(EachTarget, DecoderKernels, testing::ValuesIn(cpu::available_targets()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace upslope
