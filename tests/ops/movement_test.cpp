// The composites that move and select elements: each one's kernel agrees with its body.
#include <gtest/gtest.h>

#include "ops/dispatch/call.h"
#include "ops/elementwise/selection.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

void expect_same(std::string_view name, const Tensors& inputs, const Attrs& attrs) {
  const Op& op = *find_op(name);
  EXPECT_TRUE(equal(call_one(op, inputs, attrs), op.body(inputs, attrs)[0])) << name;
}

// Numbers between -1 and 1, in no order.
Tensor jumbled(const Shape& shape) {
  return reshape(sin(arange(product(shape), DType::float32) * 77), shape);
}

TEST(Movement, PaddingAgreesWithItsBody) {
  for (const char* mode : {"edge", "reflect", "wrap"}) {
    const Attrs attrs{
        {"before", Shape{2, 0, 9}}, {"after", Shape{1, 8, 0}}, {"mode", std::string(mode)}};
    expect_same("pad_edges", {jumbled({1, 3, 4})}, attrs);
    expect_same("pad_edges", {transpose(jumbled({5, 2, 7}), 0, 2)}, attrs);
  }
}

TEST(Movement, TrianglesAgreeWithTheirBody) {
  for (const int64_t upper : {0, 1}) {
    for (const int64_t diagonal : {-9, -1, 0, 2, 99}) {
      expect_same("triangle", {jumbled({2, 5, 70}), full({}, diagonal, DType::int64)},
                  {{"upper", upper}});
    }
  }
}

TEST(Movement, UnravelAgreesWithItsBodyAtAnyPosition) {
  for (const int64_t last : {0, 1}) {
    for (const int64_t step : {int64_t{1}, int64_t{99'991}, INT64_MAX / 301}) {
      expect_same("unravel", {(arange(600) - 300) * step},
                  {{"shape", Shape{3, 1, 100'003, 7}}, {"last", last}});
    }
  }
}

TEST(Movement, NmsAgreesWithItsBody) {
  const Tensors inputs{jumbled({2, 90, 4}) + 1, jumbled({2, 3, 90}), full({}, 50, DType::int64),
                       full({}, 0.3, DType::float32), full({}, -0.5, DType::float32)};
  for (const int64_t centered : {0, 1}) {
    for (const int64_t count : {0, 4, 90})
      expect_same("nms", inputs, {{"centered", centered}, {"count", Shape{count}}});
  }
}

}  // namespace
}  // namespace upslope
