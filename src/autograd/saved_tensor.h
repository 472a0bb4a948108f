#pragma once

#include <memory>
#include <optional>

#include "core/tensor.h"

namespace upslope::autograd {

class Segment;

// A saved tensor that outlasts writes: the first one copies it.
struct Snapshot {
  Layout layout;
  int64_t offset;
  uint64_t version;
  Tensor copy;
};

// A tensor kept for backward. It holds the memory and the history as they were, never the tensor
// itself, so no later write to that tensor can close a cycle.
class SavedTensor {
 public:
  SavedTensor() = default;
  // Takes a copy if the memory can change unseen. An undefined tensor reads back as undefined.
  explicit SavedTensor(const Tensor& tensor, bool allows_writes = false);

  // Why it cannot be read, if it cannot.
  enum class Fault : uint8_t { none, changed, released };
  Fault fault() const;
  // For a tensor that was changed between being chosen and being saved.
  void mark_changed() { version_ = UINT64_MAX / 2; }
  void release();

  // With `history`, if that is given; else its history is unspecified.
  Tensor read(const Edge* history) const;

  // The tensor that was saved, if it still exists. It may have changed in any way.
  Tensor original() const { return Tensor(original_.lock()); }
  // Whether it has since moved into its apparent order, and was changed there.
  bool was_changed_elsewhere() const;
  TensorType type() const { return layout_.type(); }

  Edge history;
  // Set in place of the history for the node's own output, which would be a cycle.
  std::optional<size_t> output;

 private:
  // Counts itself in Storage::saves.
  class Claim {
   public:
    Claim() = default;
    explicit Claim(std::shared_ptr<Storage> storage) : storage_(std::move(storage)) { count(1); }
    Claim(const Claim& other) : Claim(other.storage_) {}
    Claim(Claim&& other) noexcept = default;
    Claim& operator=(Claim other) noexcept {
      std::swap(storage_, other.storage_);
      return *this;
    }
    ~Claim() { count(-1); }
    const std::shared_ptr<Storage>& storage() const { return storage_; }

   private:
    void count(int change) const {
      if (storage_) storage_->saves.fetch_add(change, std::memory_order_relaxed);
    }
    std::shared_ptr<Storage> storage_;
  };

  Claim claim_;
  Layout layout_;
  int64_t offset_ = 0;
  uint64_t version_ = 0;
  bool is_defined_ = false;
  bool is_number_ = false;
  std::weak_ptr<TensorImpl> original_;
  std::shared_ptr<Snapshot> snapshot_;
  // Under a checkpoint, what recomputes the tensor; `offset_` is then its number there.
  std::shared_ptr<Segment> segment_;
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

// Call before a write to the storage.
void take_snapshots(const std::shared_ptr<Storage>& storage);

// A copy of the elements, with no history.
Tensor copy_of(const Tensor& tensor);
// A hash of the type, the shape and the values.
uint64_t fingerprint(const Tensor& tensor);

}  // namespace upslope::autograd
