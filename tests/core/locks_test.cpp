#include "core/locks.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <latch>
#include <thread>
#include <vector>

#include "core/dim.h"
#include "core/storage.h"

namespace upslope {
namespace {

// False too if the child hangs.
bool holds_in_a_child(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(condition() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

void on_four_threads(const std::function<void()>& action) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread(action);
}

TEST(Mutex, AChildFindsItFreeAndItsDataWhole) {
  Mutex outer;
  Mutex inner;
  int64_t first = 0;
  int64_t second = 0;
  const auto count = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::lock_guard outer_lock(outer);
      ++first;
      std::this_thread::yield();
      const std::lock_guard inner_lock(inner);
      ++second;
    }
  };
  const std::jthread one(count);
  const std::jthread other(count);
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(holds_in_a_child([&] {
      const std::lock_guard outer_lock(outer);
      const std::lock_guard inner_lock(inner);
      return first == second && fork_count() == 1;
    }));
  }
}

TEST(Mutex, AChildCanUseSizesAndMemoryThatOtherThreadsWereUsing) {
  const auto use = [](int64_t number) {
    const Storage block(cpu_device(), 1 << 20);
    return (Dim::named("forked") + number) - Dim::named("forked") == number;
  };
  const std::jthread busy([&](const std::stop_token& stop) {
    for (int64_t number = 0; !stop.stop_requested(); ++number) use(number % 10'000);
  });
  for (int round = 0; round < 20; ++round) ASSERT_TRUE(holds_in_a_child([&] { return use(-5); }));
}

TEST(RecursiveMutex, AdmitsOneThreadAnyNumberOfTimes) {
  RecursiveMutex mutex;
  int total = 0;
  on_four_threads([&] {
    for (int round = 0; round < 2000; ++round) {
      const std::lock_guard outer(mutex);
      {
        const std::lock_guard inner(mutex);
        if (round % 100 == 0) std::this_thread::yield();
      }
      ++total;
    }
  });
  EXPECT_EQ(total, 8000);
}

TEST(RecursiveMutex, AChildTakesItOverFromAThreadThatIsGone) {
  RecursiveMutex mutex;
  std::latch is_held(1);
  std::latch has_forked(1);
  const std::jthread holder([&] {
    const std::lock_guard lock(mutex);
    is_held.count_down();
    has_forked.wait();
  });
  is_held.wait();
  EXPECT_TRUE(holds_in_a_child([&] {
    const std::lock_guard lock(mutex);
    return true;
  }));
  has_forked.count_down();
}

TEST(RobustLock, TheThreadThatForksKeepsIt) {
  RobustLock lock;
  const std::lock_guard held(lock);
  EXPECT_TRUE(holds_in_a_child([&] { return lock.is_held_by_this_thread() && !lock.try_lock(); }));
}

TEST(LocalStatic, IsInitializedOnceAndAgainAfterAThrow) {
  int attempts = 0;
  const auto value = [&] {
    static const int made = [&] {
      std::this_thread::yield();
      if (++attempts == 1) throw std::runtime_error("first");
      return attempts;
    }();
    return made;
  };
  EXPECT_THROW(value(), std::runtime_error);
  on_four_threads([&] { EXPECT_EQ(value(), 2); });
}

TEST(LocalStatic, AChildStartsAnUnfinishedOneAgain) {
  std::latch has_started(1);
  std::latch has_forked(1);
  const auto value = [&] {
    static const int made = [&] {
      if (fork_count() > 0) return 2;
      has_started.count_down();
      has_forked.wait();
      return 1;
    }();
    return made;
  };
  const std::jthread initializer(value);
  has_started.wait();
  EXPECT_TRUE(holds_in_a_child([&] { return value() == 2; }));
  has_forked.count_down();
  EXPECT_EQ(value(), 1);
}

}  // namespace
}  // namespace upslope
