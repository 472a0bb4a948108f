#include "autograd/checkpoint.h"

#include "core/error.h"
#include "core/jit_tracer.h"

namespace upslope::autograd {
namespace {

thread_local CheckpointSegment* current_segment = nullptr;

Ints versions_of(TensorSpan tensors) {
  Ints versions;
  for (const Tensor& tensor : tensors) {
    versions.push_back(static_cast<int64_t>(tensor.impl().storage->version()));
  }
  return versions;
}

}  // namespace

void checkpoint(FunctionRef<void()> run, std::function<void()> rerun, TensorSpan inputs) {
  // What jitted code saves is the compiler's choice.
  if (!is_grad_enabled() || jit_tracer() != nullptr) return run();
  const Ints versions = versions_of(inputs);
  std::make_shared<CheckpointSegment>(std::move(rerun))->run_first(run);
  if (versions_of(inputs) != versions) {
    fail(
        "checkpoint: the function changed an argument in place, so it cannot be run again; "
        "clone the argument inside it");
  }
}

CheckpointSegment* CheckpointSegment::current() {
  return jit_tracer() != nullptr ? nullptr : current_segment;
}

void CheckpointSegment::run_as_current(FunctionRef<void()> run) {
  CheckpointSegment* const outer = std::exchange(current_segment, this);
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
void CheckpointSegment::run_first(FunctionRef<void()> run) {
  run_as_current(run);
  values_.clear();
}

uint32_t CheckpointSegment::add(const SavedTensor& saved) {
  const uint64_t hash = fingerprint(saved.read(nullptr));
  if (!is_recomputing_) {
    fingerprints_.push_back(hash);
  } else if (values_.size() >= fingerprints_.size() || fingerprints_[values_.size()] != hash) {
    fail(
        "checkpoint: running the function again gave other values; either a tensor that it reads "
        "was changed after the forward pass, or the function is not deterministic");
  }
  values_.push_back(saved);
  return static_cast<uint32_t>(values_.size() - 1);
}

void CheckpointSegment::recompute() {
  const GradMode recorded(true);
  const RandomReplay replay(random_);
  is_recomputing_ = true;
  values_.clear();
  run_as_current(rerun_);
  if (values_.size() != fingerprints_.size()) {
    values_.clear();
    fail(
        "checkpoint: the function saved fewer tensors when it was run again; it must do the same "
        "work each time");
  }
}

SavedTensor CheckpointSegment::value(uint32_t index) {
  const std::lock_guard lock(mutex_);
  // The list may also be partly filled, if the process forked while another thread was recomputing.
  if (index >= values_.size()) recompute();
  return values_[index];
}

void CheckpointSegment::release(uint32_t index) {
  const std::lock_guard lock(mutex_);
  if (index < values_.size()) values_[index].release();
}

}  // namespace upslope::autograd
