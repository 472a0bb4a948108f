// Tensors that a node saves for its backward. Saving normally shares the memory and notes its
// version, and a later write makes the read fail. There are three exceptions:
// - The tensor is copied at once if its memory can change without a new version (NumPy can write
//   to it), or is about to change (CopyOnSave).
// - It is copied just before the first write, if the operator allows writes (Snapshot).
// - It is dropped, and recomputed when read, under a checkpoint (checkpoint.h).
#pragma once

#include <memory>
#include <optional>

#include "core/tensor.h"

namespace upslope::autograd {

class CheckpointSegment;

// An owning pointer that counts itself in Storage::saves. While that count is not zero, NumPy
// gets no writable array over the storage.
class SavedStorage {
 public:
  SavedStorage() = default;
  explicit SavedStorage(std::shared_ptr<Storage> storage) : storage_(std::move(storage)) {
    count(1);
  }
  SavedStorage(const SavedStorage& other) : SavedStorage(other.storage_) {}
  SavedStorage(SavedStorage&& other) noexcept = default;
  SavedStorage& operator=(SavedStorage other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~SavedStorage() { count(-1); }
  const std::shared_ptr<Storage>& storage() const { return storage_; }

 private:
  void count(int change) const {
    if (storage_) storage_->saves.fetch_add(change, std::memory_order_relaxed);
  }
  std::shared_ptr<Storage> storage_;
};

// Copy-on-write for a saved tensor. Its storage lists it, and the first write there fills `copy`.
struct Snapshot {
  Layout layout;
  int64_t offset;
  uint64_t version;
  SavedStorage memory;  // until there is a copy
  Tensor copy;
};

// Holds a tensor's memory and history as they were when it was saved. It does not own the tensor: a
// later write could give that a history which leads to the saving node, a reference cycle.
class SavedTensor {
 public:
  SavedTensor() = default;
  // The caller sets `history` or `own_output`. An undefined tensor reads back as undefined.
  explicit SavedTensor(const Tensor& tensor, bool allows_writes = false);

  enum class State : uint8_t { readable, changed, released };
  State state() const;
  // Makes state() report a change, for a tensor that was written to before it could be saved.
  void mark_changed() { version_ = kUnreachableVersion; }
  void release();

  // Returns the saved values with `wanted_history`. Null means that the caller records nothing, so
  // any history will do. Check state() first.
  Tensor read(const Edge* wanted_history) const;

  // The tensor that was saved, if it still exists. It may have changed in any way.
  Tensor original() const { return Tensor(original_.lock()); }
  // Whether the tensor has moved to another storage (see python/bindings/memory_order.h) and was
  // changed there. state() does not count that, since the saved memory still has the old values.
  bool was_changed_after_move() const;
  TensorType type() const { return layout_.type(); }

  Edge history;
  // Set instead of `history` if the tensor is an output of the node that saved it, since the node
  // must not own itself.
  std::optional<size_t> own_output;

 private:
  static constexpr uint64_t kUnreachableVersion = UINT64_MAX / 2;

  // The snapshot's if there is one, so that a copy can release it.
  const std::shared_ptr<Storage>& storage() const {
    return (snapshot_ ? snapshot_->memory : memory_).storage();
  }

  SavedStorage memory_;
  Layout layout_;
  int64_t offset_ = 0;
  uint64_t version_ = 0;
  bool is_defined_ = false;
  bool is_number_ = false;
  uint32_t index_in_segment_ = 0;
  std::weak_ptr<TensorImpl> original_;
  std::shared_ptr<Snapshot> snapshot_;
  // Set instead of memory_ under a checkpoint.
  std::shared_ptr<CheckpointSegment> segment_;
};

// While it lives, tensors in this storage are saved as copies: a write is about to replace them.
class CopyOnSave {
 public:
  explicit CopyOnSave(const Storage& storage);
  CopyOnSave(const CopyOnSave&) = delete;
  CopyOnSave& operator=(const CopyOnSave&) = delete;
  ~CopyOnSave();

 private:
  const Storage* previous_;
};

// Fills the storage's pending Snapshots. Call it before every write.
void take_snapshots(const std::shared_ptr<Storage>& storage);

// A copy of the elements, with no history.
Tensor detached_copy(const Tensor& tensor);
// A hash of the type, the shape and the values.
uint64_t fingerprint(const Tensor& tensor);

}  // namespace upslope::autograd
