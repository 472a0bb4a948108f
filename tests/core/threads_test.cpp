#include "core/threads.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

#include "core/error.h"

namespace upslope {
namespace {

TEST(ParallelFor, RunsEachTaskOnceFromManyCallersAndWhenNested) {
  constexpr int kCallers = 4;
  constexpr int kRounds = 300;
  constexpr int64_t kSide = 9;
  std::vector<std::atomic<int>> counts(kSide * kSide);
  const auto call_repeatedly = [&] {
    for (int round = 0; round < kRounds; ++round) {
      parallel_for(kSide, [&](int64_t row, int) {
        parallel_for(kSide, [&](int64_t column, int) { ++counts[row * kSide + column]; });
      });
    }
  };
  {
    std::vector<std::jthread> callers(kCallers);
    for (std::jthread& caller : callers) caller = std::jthread(call_repeatedly);
  }
  for (const auto& count : counts) EXPECT_EQ(count, kCallers * kRounds);
}

TEST(ParallelFor, RethrowsAndStaysUsable) {
  const auto fail_late = [](int64_t task, int) {
    if (task == 90) fail("task {}", task);
  };
  EXPECT_THROW(parallel_for(100, fail_late), Error);
  std::atomic<int64_t> total = 0;
  parallel_for(100, [&](int64_t task, int) { total += task; });
  EXPECT_EQ(total, 4950);
}

TEST(ParallelFor, ALimitOfOneStaysOnTheCaller) {
  const ThreadLimit limit(1);
  const auto caller = std::this_thread::get_id();
  parallel_for(1000, [&](int64_t, int) { EXPECT_EQ(std::this_thread::get_id(), caller); });
}

}  // namespace
}  // namespace upslope
