// Runs plans on one stream of a GPU. Where a plan meets the same buffers a second time, its
// launches are recorded, and from then on replayed as one: on CUDA, as a graph.
#pragma once

#include <list>

#include "runtime/steps.h"

namespace upslope {

class Replays {
 public:
  // Bad data, such as an index out of range, is reported at the end. With `stops_at_fault`, no
  // later step runs first, at the price of a wait after each step that could meet any.
  void run(const Plan& plan, const RunBuffers& buffers, Stream& stream, bool stops_at_fault);

 private:
  // Steps that need nothing of the host between them, or one step that does.
  struct Batch {
    size_t first = 0;
    size_t end = 0;
    Stream::Replay replay;  // may be empty
  };
  struct Entry {
    uint64_t plan_id = 0;
    std::vector<Address> addresses;
    std::vector<Batch> batches;
    bool is_recorded = false;
  };

  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace upslope
