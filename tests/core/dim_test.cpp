#include "core/dim.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "upslope/error.h"

namespace upslope {
namespace {

TEST(Dim, EqualFormulasAreEqual) {
  const Dim h = Dim::named("h");
  const Dim w = Dim::named("w");
  EXPECT_EQ((h + w) * (h - w), h * h - w * w);
  EXPECT_EQ(floor_div(h * w * 4, h * 2), w * 2);
  EXPECT_TRUE(surely_differ(h + 1, h));
  EXPECT_FALSE(surely_differ(h, w));
  EXPECT_THROW(h.number(), Error);
}

struct Formula {
  Dim named;
  int64_t value;
};

Formula random_formula(std::mt19937& random, int depth, int64_t h, int64_t w) {
  const int64_t number = static_cast<int64_t>(random() % 9) - 3;
  if (depth == 0) {
    const Formula leaves[] = {{Dim::named("h"), h}, {Dim::named("w"), w}, {number, number}};
    return leaves[random() % 3];
  }
  const auto [a, x] = random_formula(random, depth - 1, h, w);
  const auto [b, y] = random_formula(random, static_cast<int>(random() % depth), h, w);
  const auto floored = [](int64_t top, int64_t bottom) {
    return static_cast<int64_t>(std::floor(static_cast<double>(top) / static_cast<double>(bottom)));
  };
  switch (random() % 7) {
    case 0:
      return {a + b, x + y};
    case 1:
      return {a - b, x - y};
    case 2:
      return {a * b, x * y};
    case 3:
      return {min(a, b), std::min(x, y)};
    case 4:
      return {max(a, b), std::max(x, y)};
    case 5:
      return y == 0 ? Formula{a, x} : Formula{floor_div(a, b), floored(x, y)};
    default:
      return {floor_div(a, number + 4), floored(x, number + 4)};
  }
}

TEST(Dim, SimplifyingKeepsTheValue) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const auto h = static_cast<int64_t>(random() % 12);
    const auto w = static_cast<int64_t>(random() % 12);
    const auto [named, value] = random_formula(random, 3, h, w);
    DimBindings bindings;
    bindings.bind("h", h);
    bindings.bind("w", w);
    ASSERT_EQ(bindings.apply(named).number(), value)
        << to_string(named) << " at " << h << ", " << w;
  }
}

}  // namespace
}  // namespace upslope
