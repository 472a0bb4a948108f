#include "runtime/arena.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace upslope {
namespace {

TEST(Arena, BlocksThatLiveTogetherNeverOverlap) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  std::vector<Lifetime> blocks(400);
  for (Lifetime& block : blocks) {
    const int64_t first = below(200);
    block = {1 + below(5000), first, first + below(12)};
  }
  const int64_t total = pack_lifetimes(blocks);
  for (const Lifetime& a : blocks) {
    ASSERT_LE(a.offset + a.bytes, total);
    for (const Lifetime& b : blocks) {
      if (&a == &b || a.last_step < b.first_step || b.last_step < a.first_step) continue;
      ASSERT_TRUE(a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
    }
  }
}

TEST(Arena, AChainNeedsTwoBlocks) {
  std::vector<Lifetime> blocks(50);
  for (int step = 0; step < 50; ++step) blocks[step] = {1024, step, step + 1};
  EXPECT_EQ(pack_lifetimes(blocks), 2048);
}

TEST(Arena, AnOverwrittenBlockStaysTakenUntilItsHeirDies) {
  std::vector<Lifetime> blocks{{1024, 0, 1}, {1024, 1, 2, 0}, {1024, 2, 4, 1}, {1024, 3, 3}};
  EXPECT_EQ(pack_lifetimes(blocks), 2048);
  EXPECT_EQ(blocks[2].offset, blocks[0].offset);
  EXPECT_NE(blocks[3].offset, blocks[0].offset);
}

}  // namespace
}  // namespace upslope
