// Trades memory for time: what a stretch of the forward pass saves is dropped, and is computed
// again when backward first asks for it.
#pragma once

#include <functional>
#include <vector>

#include "autograd/saved_tensor.h"
#include "core/function_ref.h"
#include "core/locks.h"
#include "ops/dispatch/call.h"
#include "ops/random.h"

namespace upslope::autograd {

// Calls `run` now, and `rerun`, which must do the same, when it is needed. `inputs` are the
// tensors that they take, which they must not change.
void checkpoint(FunctionRef<void()> run, std::function<void()> rerun, TensorSpan inputs);

// One such stretch. Its saved tensors are numbered in the order in which they are saved.
class Segment : public std::enable_shared_from_this<Segment> {
 public:
  explicit Segment(std::function<void()> rerun) : rerun_(std::move(rerun)) {}

  // The innermost one that this thread is running, if any.
  static Segment* current();
  bool is_recomputing() const { return is_recomputing_; }

  void run_first(FunctionRef<void()> run);
  int64_t note(const SavedTensor& saved);
  SavedTensor value(int64_t number);
  void release(int64_t number);

 private:
  void run_as_current(FunctionRef<void()> run);
  void recompute();

  std::function<void()> rerun_;
  RandomState random_ = random_state();
  bool is_recomputing_ = false;
  std::vector<SavedTensor> values_;
  // Whatever `rerun` reads may have changed meanwhile, so its results are checked against these.
  std::vector<uint64_t> fingerprints_;
  RecursiveMutex mutex_;
};

}  // namespace upslope::autograd
