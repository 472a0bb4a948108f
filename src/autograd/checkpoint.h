// Activation checkpointing, which trades time for memory. The graph of a segment of the forward
// pass is recorded as usual, but its saved tensors are dropped. When backward first reads one, the
// segment is run again to recompute them all.
#pragma once

#include <functional>
#include <vector>

#include "autograd/saved_tensor.h"
#include "core/function_ref.h"
#include "core/locks.h"
#include "ops/dispatch/call.h"
#include "ops/random.h"

namespace upslope::autograd {

// Calls `run` now, and `rerun` if backward needs what `run` saved. Both must compute the same
// values, and neither may change `inputs`, the tensors that they take.
void checkpoint(FunctionRef<void()> run, std::function<void()> rerun, TensorSpan inputs);

// One checkpointed segment. The two runs' saved tensors are matched by the order of saving.
class CheckpointSegment : public std::enable_shared_from_this<CheckpointSegment> {
 public:
  explicit CheckpointSegment(std::function<void()> rerun) : rerun_(std::move(rerun)) {}

  // The innermost segment that this thread is running, or null.
  static CheckpointSegment* current();
  bool is_recomputing() const { return is_recomputing_; }

  void run_first(FunctionRef<void()> run);
  // Registers a tensor that either run saves, and returns its index. Throws if the rerun's differs
  // from the first run's.
  uint32_t add(const SavedTensor& saved);
  // The saved tensor with that index; runs the segment again if it is not in memory.
  SavedTensor value(uint32_t index);
  void release(uint32_t index);

 private:
  void run_as_current(FunctionRef<void()> run);
  void recompute();

  std::function<void()> rerun_;
  RandomState random_ = random_state();  // so that the rerun draws the same numbers
  bool is_recomputing_ = false;          // never cleared: every run after the first is a rerun
  // What the latest run saved, by index. Empty from the end of the first run until the rerun.
  std::vector<SavedTensor> values_;
  // A hash of each tensor that the first run saved. The rerun is checked against these, since
  // anything that it reads may have changed in between.
  std::vector<uint64_t> fingerprints_;
  RecursiveMutex mutex_;
};

}  // namespace upslope::autograd
