#include "core/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace upslope {
namespace {

using Path = std::filesystem::path;

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// A limit that is not set reads "max" in version 2, and -1 or a huge number in version 1.
double quota_of(const Path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

double memory_of(const Path& group) {
  double bytes = 0;
  if (!(std::ifstream(group / "memory.max") >> bytes))
    std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  return bytes > 0 && bytes < 0x1p62 ? bytes : kUnlimited;
}

bool lists(const std::string& list, const std::string& name) {
  return ("," + list + ",").find("," + name + ",") != std::string::npos;
}

// The process's group for a controller of version 1, or with no name its group of version 2.
Path group_of(const Path& process, const std::string& controller) {
  std::ifstream memberships(process / "cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, number, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    if (lists(controllers, controller)) return group;
  }
  return {};
}

// The folders of that group and of those above it. The mount table says where they are: a folder
// may hold several controllers, as cpu,cpuacct does, and a container sees only its own subtree.
std::vector<Path> folders_of(const Path& process, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream mounts(process / "mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped;
    std::string subtree;
    std::string mount_point;
    std::string type;
    std::string options;
    fields >> skipped >> skipped >> skipped >> subtree >> mount_point;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;
    if (type != "cgroup2" && (type != "cgroup" || !lists(options, controller))) continue;
    const Path inner =
        group_of(process, type == "cgroup" ? controller : "").lexically_relative(subtree);
    if (inner.empty() || *inner.begin() == "..") continue;  // it is another group's subtree
    folders.emplace_back(mount_point);
    for (const Path& part : inner) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

CgroupLimits read_cgroup_limits(const Path& process) {
  CgroupLimits limits{kUnlimited, kUnlimited};
  for (const Path& group : folders_of(process, "cpu"))
    limits.cpus = std::min(limits.cpus, quota_of(group));
  for (const Path& group : folders_of(process, "memory"))
    limits.memory_bytes = std::min(limits.memory_bytes, memory_of(group));
  return limits;
}

int count_usable_cpus() {
  cpu_set_t allowed;
  const double cpus = sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0
                          ? CPU_COUNT(&allowed)
                          : static_cast<int>(std::thread::hardware_concurrency());
  return static_cast<int>(std::max(1.0, std::min(cpus, std::ceil(read_cgroup_limits().cpus))));
}

size_t memory_limit_bytes() {
  static const double limit = read_cgroup_limits().memory_bytes;
  return limit == kUnlimited ? SIZE_MAX : static_cast<size_t>(limit);
}

size_t usable_memory_bytes() {
  return std::min<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), memory_limit_bytes());
}

}  // namespace upslope
