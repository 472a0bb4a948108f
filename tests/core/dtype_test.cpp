#include "core/dtype.h"

#include <gtest/gtest.h>

namespace upslope {
namespace {

TEST(DType, NamesAndOnnxCodesFindTheirType) {
  for (int number = 0; number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
    EXPECT_EQ(dtype_with_onnx_code(onnx_code(dtype)), dtype);
    EXPECT_EQ(is_floating(dtype), to_string(dtype).find("float") != std::string_view::npos);
  }
}

TEST(DType, ANumberPastTheTableIsNoType) {
  EXPECT_EQ(to_string(static_cast<DType>(kDTypeCount)), "an unknown type");
  EXPECT_EQ(dtype_with_onnx_code(0), std::nullopt);
}

TEST(DType, PromotionIgnoresTheOrderAndKeepsFloats) {
  for (int first = 0; first < kDTypeCount; ++first) {
    for (int second = 0; second < kDTypeCount; ++second) {
      const auto a = static_cast<DType>(first);
      const auto b = static_cast<DType>(second);
      EXPECT_EQ(promote(a, b), promote(b, a));
      EXPECT_EQ(is_floating(promote(a, b)), is_floating(a) || is_floating(b));
    }
  }
}

}  // namespace
}  // namespace upslope
