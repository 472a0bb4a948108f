// What the machine, or the container in it, lets this process use.
#pragma once

#include <cstddef>
#include <filesystem>

namespace upslope {

// The tightest limits of a process's cgroups and those above them. Infinity means none.
struct CgroupLimits {
  double cpus;
  double memory_bytes;
};

// `process` is the process's folder in /proc.
CgroupLimits read_cgroup_limits(const std::filesystem::path& process = "/proc/self");

// How many CPUs this process may keep busy, given its affinity and its cgroup's quota.
int count_usable_cpus();

// The machine's memory, or the cgroup's limit if that is less.
size_t usable_memory_bytes();
// The cgroup's limit as it was when first asked for, or SIZE_MAX.
size_t memory_limit_bytes();

}  // namespace upslope
