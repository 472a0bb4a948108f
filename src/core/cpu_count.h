#pragma once

namespace upslope {

// How many CPUs this process may keep busy, given its affinity and its cgroup's quota.
int count_usable_cpus();

}  // namespace upslope
