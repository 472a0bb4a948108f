#pragma once

#include <deque>

#include "acl/rt/task_stream.h"

namespace upslope::acl {

struct Callback {
  aclrtCallback function = nullptr;
  void* argument = nullptr;
  bool blocks = false;
  std::shared_ptr<Mailbox> mailbox;
  Position position;
  bool has_started = false;
  bool is_done = false;
};

// The callbacks that streams have reached, for one subscribed thread.
struct Mailbox {
  uint64_t thread = 0;
  std::deque<std::shared_ptr<Callback>> ready;
  bool has_exited = false;

  bool is_this_threads() const;
};

}  // namespace upslope::acl
