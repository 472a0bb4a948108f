// UPSLOPE_ACL_CHECK: reports of what would go wrong only on a board. These need the lock.
#pragma once

#include <string>

#include "ascend/settings.h"

namespace upslope::acl {

// A place in the program. It is empty unless checking.
struct Site {
  void* return_address = nullptr;
  std::string text;  // from Python

  static Site of_caller();
  // " at main.c:12", as far as it can be found out.
  std::string describe() const;
};

// Where this thread's next calls come from; empty to go by the stack again.
void set_caller(std::string text);

// Prints the finding, once, and makes the process exit non-zero. Does nothing unless checking.
void report(const std::string& finding, const Site& site = Site::of_caller());

// Prints what is no mistake, at its first place only. Does nothing unless checking.
void mention(const std::string& remark);

// Something that the program must release. Those left at exit are reported.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  ~Resource() { release(); }

  void acquire(std::string_view what);
  void release();

  const Site& site() const { return site_; }

 private:
  uint64_t number_ = 0;
  Site site_;
};

}  // namespace upslope::acl
