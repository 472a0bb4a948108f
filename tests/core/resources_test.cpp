#include "core/resources.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <fstream>

namespace upslope {
namespace {

// A folder that stands for both /proc/self and the mounted hierarchies.
class Cgroups : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "cgroups-XXXXXX";
    root_ = mkdtemp(name.data());
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void add_line(const std::string& file, const std::string& line) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file, std::ios::app) << line << '\n';
  }
  void mount(const char* subtree, const char* folder, const char* type, const char* options) const {
    add_line("mountinfo", fmt::format("37 36 0:33 {} {} rw shared:5 - {} cgroup rw,{}", subtree,
                                      (root_ / folder).string(), type, options));
  }
  CgroupLimits limits() const { return read_cgroup_limits(root_); }

 private:
  std::filesystem::path root_;
};

TEST_F(Cgroups, ReadsVersion1InAContainerWhoseControllersShareAFolder) {
  add_line("cgroup", "5:cpuset:/\n4:cpuacct,cpu:/docker/abc\n3:memory:/docker/abc");
  mount("/", "cpuset", "cgroup", "cpuset");
  mount("/docker/abc", "cpu,cpuacct", "cgroup", "cpuacct,cpu");
  mount("/docker/abc", "memory", "cgroup", "memory");
  add_line("cpu,cpuacct/cpu.cfs_quota_us", "150000");
  add_line("cpu,cpuacct/cpu.cfs_period_us", "100000");
  add_line("memory/memory.limit_in_bytes", "536870912");
  EXPECT_EQ(limits().cpus, 1.5);
  EXPECT_EQ(limits().memory_bytes, 536870912);
}

TEST_F(Cgroups, TakesTheTightestLimitAboveTheGroupInVersion2) {
  add_line("cgroup", "0::/pod/app");
  mount("/", "unified", "cgroup2", "nsdelegate");
  add_line("unified/pod/cpu.max", "300000 100000");
  add_line("unified/pod/app/cpu.max", "max 100000");
  add_line("unified/pod/memory.max", "2048");
  add_line("unified/pod/app/memory.max", "1024");
  add_line("unified/other/memory.max", "1");
  EXPECT_EQ(limits().cpus, 3);
  EXPECT_EQ(limits().memory_bytes, 1024);
}

TEST_F(Cgroups, IgnoresUnsetLimitsAndOtherGroupsSubtrees) {
  add_line("cgroup", "2:cpu:/a\n1:memory:/a");
  mount("/", "cpu", "cgroup", "cpu");
  mount("/", "memory", "cgroup", "memory");
  mount("/b", "theirs", "cgroup", "memory");
  add_line("cpu/a/cpu.cfs_quota_us", "-1");
  add_line("cpu/a/cpu.cfs_period_us", "100000");
  add_line("memory/a/memory.limit_in_bytes", "9223372036854771712");
  add_line("theirs/memory.limit_in_bytes", "4096");
  EXPECT_TRUE(std::isinf(limits().cpus));
  EXPECT_TRUE(std::isinf(limits().memory_bytes));
}

}  // namespace
}  // namespace upslope
