#include "core/cpu_count.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

namespace upslope {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// An unlimited quota reads "max" in version 2 and -1 in version 1.
double quota_of(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

// The tightest quota of this process's group and those above it.
double cgroup_quota() {
  double quota = kUnlimited;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const size_t start = line.find(':') + 1;
    const size_t end = line.find(':', start);
    if (end == std::string::npos) continue;
    const std::string controllers = line.substr(start, end - start);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    std::filesystem::path group = std::filesystem::path("/sys/fs/cgroup") / controllers;
    quota = std::min(quota, quota_of(group));
    for (const auto& part : std::filesystem::path(line.substr(end + 1)).relative_path()) {
      group /= part;
      quota = std::min(quota, quota_of(group));
    }
  }
  return quota;
}

}  // namespace

int count_usable_cpus() {
  cpu_set_t allowed;
  const double cpus = sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0
                          ? CPU_COUNT(&allowed)
                          : static_cast<int>(std::thread::hardware_concurrency());
  return static_cast<int>(std::max(1.0, std::min(cpus, std::ceil(cgroup_quota()))));
}

}  // namespace upslope
