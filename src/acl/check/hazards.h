// The checks on memory that UPSLOPE_ACL_CHECK turns on; without it these do nothing. A stream
// counts as using memory until the program has waited for it, so no finding depends on timing.
#pragma once

#include "acl/rt/allocations.h"

namespace upslope::acl {

void watch_new(const Allocation& allocation);
void watch_free(const std::shared_ptr<Allocation>& allocation);

// The program reads or writes the region now, by a synchronous call.
void note_access(const Region& region, bool writes);
// A stream will have done so once it reaches that position.
void note_stream_use(const Region& region, bool writes, const Position& position);

// Lets the host at memory whose writes it has now waited for.
void lift_guards();

// Whether the region still holds what a new allocation is filled with. It needs no lock.
bool is_unwritten(const Region& region);

// While a callback runs. Later tasks on the stream that it holds cannot have started.
class InCallback {
 public:
  explicit InCallback(const TaskStream* held);
  InCallback(const InCallback&) = delete;
  InCallback& operator=(const InCallback&) = delete;
  ~InCallback();
};

}  // namespace upslope::acl
