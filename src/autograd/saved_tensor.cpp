#include "autograd/saved_tensor.h"

#include <xxhash.h>

#include "autograd/checkpoint.h"
#include "core/jit_tracer.h"
#include "core/weak_list.h"
#include "upslope/grad_mode.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

thread_local const Storage* about_to_change = nullptr;

Tensor with_history(Tensor alias, const Edge* history) {
  if (history != nullptr) alias.impl().history = *history;
  return alias;
}

}  // namespace

SavedTensor::SavedTensor(const Tensor& tensor, bool allows_writes) : is_defined_(tensor.defined()) {
  if (!is_defined_) return;
  if (JitTracer* jit = jit_tracer()) jit->note_use(tensor);
  const Storage& given = *tensor.impl().storage;
  const bool needs_copy = given.has_outside_writers() || &given == about_to_change;
  const Tensor copy = needs_copy ? detached_copy(tensor) : Tensor();
  const TensorImpl& kept = (needs_copy ? copy : tensor).impl();
  memory_ = SavedStorage(kept.storage);
  layout_ = kept.layout;
  offset_ = kept.offset;
  version_ = kept.storage->version();
  is_number_ = kept.is_number;
  original_ = tensor.shared_impl();
  if (allows_writes && !is_number_) {
    snapshot_ = std::make_shared<Snapshot>(Snapshot{.layout = layout_,
                                                    .offset = offset_,
                                                    .version = version_,
                                                    .memory = std::exchange(memory_, {})});
    append_weak(kept.storage->snapshots, snapshot_);
  }

  // Under a checkpoint, the first run gives up the memory. The rerun keeps it.
  CheckpointSegment* segment = CheckpointSegment::current();
  if (segment == nullptr || is_number_) return;
  index_in_segment_ = segment->add(*this);
  if (segment->is_recomputing()) return;
  segment_ = segment->shared_from_this();
  memory_ = {};
  snapshot_ = nullptr;
}

SavedTensor::State SavedTensor::state() const {
  if (!is_defined_) return State::readable;
  if (segment_) {
    return version_ == kUnreachableVersion ? State::changed
                                           : segment_->value(index_in_segment_).state();
  }
  if (snapshot_ && snapshot_->copy.defined()) return State::readable;
  if (!storage()) return State::released;
  return storage()->version() == version_ ? State::readable : State::changed;
}

bool SavedTensor::was_changed_after_move() const {
  if (!storage() || !storage()->apparent_order) return false;
  const std::shared_ptr<TensorImpl> original = original_.lock();
  return original && original->storage->version() != version_;
}

void SavedTensor::release() {
  if (segment_) std::exchange(segment_, nullptr)->release(index_in_segment_);
  memory_ = {};
  snapshot_ = nullptr;
  history = {};
}

Tensor SavedTensor::read(const Edge* wanted_history) const {
  if (!is_defined_) return {};
  if (segment_) return segment_->value(index_in_segment_).read(wanted_history);
  if (snapshot_ && snapshot_->copy.defined())
    return with_history(alias_of(snapshot_->copy), wanted_history);
  // Return the very tensor that was saved, if it still has the same elements and history.
  if (std::shared_ptr<TensorImpl> original = original_.lock()) {
    const bool same_elements = original->storage == storage() && original->offset == offset_ &&
                               original->layout == layout_;
    if (same_elements && (wanted_history == nullptr ||
                          (original->history == *wanted_history && !original->is_stale()))) {
      return Tensor(std::move(original));
    }
  }
  Tensor alias = tensor_over(storage(), layout_, offset_);
  alias.impl().is_number = is_number_;
  if (JitTracer* jit = jit_tracer()) jit->note_alias(alias, original_);
  return with_history(std::move(alias), wanted_history);
}

CopyOnSave::CopyOnSave(const Storage& storage)
    : previous_(std::exchange(about_to_change, &storage)) {}

CopyOnSave::~CopyOnSave() { about_to_change = previous_; }

void take_snapshots(const std::shared_ptr<Storage>& storage) {
  if (storage->snapshots.empty()) return;
  for (const std::weak_ptr<Snapshot>& weak : std::exchange(storage->snapshots, {})) {
    const std::shared_ptr<Snapshot> snapshot = weak.lock();
    if (!snapshot || snapshot->version != storage->version()) continue;
    snapshot->copy = detached_copy(tensor_over(storage, snapshot->layout, snapshot->offset));
    snapshot->memory = {};
  }
}

Tensor detached_copy(const Tensor& tensor) {
  const GradMode unrecorded(false);
  return clone(tensor);
}

uint64_t fingerprint(const Tensor& tensor) {
  const GradMode unrecorded(false);
  const Tensor dense = mirror_on(cpu_device(), contiguous(tensor));
  const Ints& sizes = dense.sizes();
  const uint64_t seed = XXH3_64bits_withSeed(sizes.data(), sizes.size() * sizeof(int64_t),
                                             static_cast<uint64_t>(dense.dtype()));
  return XXH3_64bits_withSeed(bytes_of(dense).data(), bytes_of(dense).size(), seed);
}

}  // namespace upslope::autograd
