#include "core/dim.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>
#include <vector>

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

std::vector<Dim> names_like(const std::string& prefix, int count) {
  std::vector<Dim> names;
  names.reserve(count);
  for (int i = 0; i < count; ++i) names.push_back(Dim::named(prefix + std::to_string(i)));
  return names;
}

TEST(Dim, ASumDoesNotDependOnItsOrderOrItsThread) {
  std::vector<Dim> sums(4);
  const auto add_shuffled = [&](size_t thread) {
    std::vector<Dim> names = names_like("shuffled", 300);
    std::ranges::shuffle(names, std::mt19937(thread));
    Dim sum = 7;
    for (const Dim name : names) sum = sum + name * 3;
    std::ranges::shuffle(names, std::mt19937(thread + 10));
    for (const Dim name : names) sum = sum - name;
    sums[thread] = sum;
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(sums.size());
    for (size_t i = 0; i < sums.size(); ++i) threads.emplace_back(add_shuffled, i);
  }
  EXPECT_EQ(std::ranges::count(sums, sums[0]), std::ssize(sums));
  DimBindings bindings;
  int64_t value = 0;
  for (const Dim name : names_like("shuffled", 300)) bindings.bind(name, ++value);
  EXPECT_EQ(bindings.apply(sums[0]).number(), 7 + 300 * 301);
}

TEST(Dim, TheLongestSumTakesFewEntries) {
  const std::vector<Dim> names = names_like("part", 2000);
  const Dim before = Dim::named("before the sum");
  Dim sum = 0;
  for (const Dim name : names) sum = sum + name;
  EXPECT_LT(DimCode::of(Dim::named("after the sum")) - DimCode::of(before), 2000 * 15);
  EXPECT_FALSE(surely_differ(sum, before));
  EXPECT_TRUE(surely_less(sum, sum + 1));
  EXPECT_THROW(sum + before, Error);
}

TEST(Dim, PrintsASumWithItsConstantLast) {
  const Dim rows = Dim::named("rows");
  const Dim columns = Dim::named("columns");
  EXPECT_EQ(to_string(rows * columns * 4 + columns - 3), "columns + 4 * columns * rows - 3");
}

TEST(Dim, AFormulaDoesNotDependOnWhichNameCameFirst) {
  const auto formula = [](Dim a, Dim b) {
    return to_string(min(b, a) * floor_div(b, 2) * floor_div(a, 2) + b * a + b + a);
  };
  const Dim a1 = Dim::named("a1");
  const Dim b1 = Dim::named("b1");
  const Dim b2 = Dim::named("b2");
  const Dim a2 = Dim::named("a2");
  EXPECT_EQ(formula(a1, b1), "a1 + a1 * b1 + b1 + (a1 // 2) * (b1 // 2) * min(a1, b1)");
  EXPECT_EQ(formula(a2, b2), "a2 + a2 * b2 + b2 + (a2 // 2) * (b2 // 2) * min(a2, b2)");
}

TEST(DimBindings, AnInnerScopeSeesAndHidesTheOuter) {
  DimBindings outer;
  outer.bind("h", 2);
  outer.bind("w", 3);
  DimBindings inner = DimBindings::inside(outer);
  inner.bind("w", 10);
  EXPECT_EQ(inner.apply(Dim::named("h") * Dim::named("w")), 20);
  EXPECT_EQ(outer.apply(Dim::named("h") * Dim::named("w")), 6);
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
