// The device memory that each process holds, kept where npu-smi can read it. The record is an
// anonymous file that the process has open, so it vanishes with the process however that ends.
#pragma once

#include <string>
#include <vector>

namespace upslope::acl {

// This process's record. It stays open until the process ends.
class UsageRecord {
 public:
  UsageRecord();
  // `board` is a Board's number.
  void publish(int board, size_t bytes) const;

 private:
  int descriptor_;
};

struct ProcessUsage {
  int pid = 0;
  std::string name;
  int board = 0;
  size_t bytes = 0;
};

// Of the processes that this user may inspect.
std::vector<ProcessUsage> find_usage();

}  // namespace upslope::acl
