#include "upslope/small_vector.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace upslope {
namespace {

TEST(SmallVector, GrowsFromItsOwnElements) {
  const std::string first(40, 'a');  // long enough to live on the heap, so that a move empties it
  const std::string second(40, 'b');
  SmallVector<std::string, 2> items{first, second};
  std::vector<std::string> expected{first, second};
  for (int round = 0; round < 3; ++round) {
    const std::vector<std::string> before = expected;
    items.append(items.begin(), items.end());
    expected.insert(expected.end(), before.begin(), before.end());
    items.resize(3 * items.size(), items[1]);
    expected.resize(3 * expected.size(), second);
    items.push_back(items[0]);
    expected.push_back(first);
    EXPECT_EQ(std::vector(items.begin(), items.end()), expected);
  }
}

}  // namespace
}  // namespace upslope
