#include "autograd/checkpoint.h"

#include "core/error.h"

namespace upslope::autograd {
namespace {

thread_local Segment* current_segment = nullptr;

Ints versions_of(TensorSpan tensors) {
  Ints versions;
  for (const Tensor& tensor : tensors) {
    versions.push_back(static_cast<int64_t>(tensor.impl().storage->version()));
  }
  return versions;
}

}  // namespace

void checkpoint(FunctionRef<void()> run, std::function<void()> rerun, TensorSpan inputs) {
  if (!is_grad_enabled()) return run();
  const Ints versions = versions_of(inputs);
  std::make_shared<Segment>(std::move(rerun))->run_first(run);
  if (versions_of(inputs) != versions) {
    fail(
        "checkpoint: the function changed an argument in place, so it cannot be run again; "
        "clone the argument inside it");
  }
}

Segment* Segment::current() { return current_segment; }

void Segment::run_as_current(FunctionRef<void()> run) {
  Segment* const outer = std::exchange(current_segment, this);
  try {
    run();
  } catch (...) {
    current_segment = outer;
    values_.clear();
    throw;
  }
  current_segment = outer;
}

// The values are held until the end, in case the function itself runs a backward pass.
void Segment::run_first(FunctionRef<void()> run) {
  run_as_current(run);
  values_.clear();
}

int64_t Segment::note(const SavedTensor& saved) {
  const uint64_t print = fingerprint(saved.read(nullptr));
  if (!is_recomputing_) {
    fingerprints_.push_back(print);
  } else if (values_.size() >= fingerprints_.size() || fingerprints_[values_.size()] != print) {
    fail(
        "checkpoint: running the function again gave other values; a tensor that it reads was "
        "changed after the forward pass, or it does not repeat itself");
  }
  values_.push_back(saved);
  return std::ssize(values_) - 1;
}

void Segment::recompute() {
  const GradMode recorded(true);
  const RandomReplay replay(random_);
  is_recomputing_ = true;
  values_.clear();
  run_as_current(rerun_);
  if (values_.size() != fingerprints_.size()) {
    values_.clear();
    fail(
        "checkpoint: the function saved fewer tensors when it was run again; it must repeat "
        "itself");
  }
}

SavedTensor Segment::value(int64_t number) {
  const std::lock_guard lock(mutex_);
  // Values may also be missing because the thread that was computing them is lost to a fork.
  if (number >= std::ssize(values_)) recompute();
  return values_[number];
}

void Segment::release(int64_t number) {
  const std::lock_guard lock(mutex_);
  if (number < std::ssize(values_)) values_[number].release();
}

}  // namespace upslope::autograd
