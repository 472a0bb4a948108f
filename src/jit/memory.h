// Which value of the graph each tensor of a trace holds.
//
// A graph has no mutation, so writes are functionalized, as in an export: a write to a view gives
// the whole of its memory a new value, and the other views are taken again when they are next read.
// Nothing here owns a tensor or a storage, so the traced code sees eager's reference counts.
#pragma once

#include <deque>
#include <map>

#include "core/jit_tracer.h"
#include "graph/builder.h"
#include "jit/sizes.h"
#include "jit/strided_view.h"

namespace upslope::jit {

struct Memory;

// Some elements of a Memory, as one or more tensors see them.
struct Region {
  Memory* memory = nullptr;
  Shape shape;
  Layout layout;
  int64_t offset = 0;  // in bytes

  // A view is `step`, applied to `source`.
  Region* source = nullptr;
  ViewStep step;

  Tensor value;         // in the graph; undefined until it is needed
  uint64_t writes = 0;  // the memory's count when `value` was made

  bool is_seen_by(const TensorImpl& tensor) const;
  // The steps from `ancestor` to here. Nothing if this is not a view of it.
  std::optional<std::vector<ViewStep>> steps_from(const Region& ancestor) const;
};

// A tensor that is no view of another: an input of the trace, or a storage that the trace made.
struct Memory {
  enum class Content : uint8_t {
    constant,    // the storage has the values, and they are the same in every call
    from_sizes,  // the storage has the values, and they follow from symbolic sizes
    pending,     // only the graph has them, or they are an input's
  };

  std::weak_ptr<Storage> storage;
  std::vector<Region*> regions;  // the first is the whole
  Content content = Content::constant;
  std::optional<size_t> input;
  uint64_t writes = 0;
  Tensor last_constant;   // what it held before a write made it pending, if that is known
  bool is_blank = false;  // it was allocated by its numbers, and nothing has used it yet

  Region& whole() const { return *regions[0]; }
};

// While it lives, operators add to the graph, unseen by jit and autograd.
class BuildingScope {
 public:
  explicit BuildingScope(GraphBuilder& builder) : building_(&builder) {}

 private:
  JitScope unseen_{nullptr};
  GradMode unrecorded_{false};
  TracerScope building_;
};

class MemoryTable {
 public:
  MemoryTable(GraphBuilder& builder, SymbolicSizes& sizes, Refusal& refusal)
      : builder_(builder), sizes_(sizes), refusal_(refusal) {}

  // Adds memory of which the tensor is the whole. A constant needs no value.
  Region& add_memory(const Tensor& whole, Shape shape, Memory::Content content, Tensor value = {});
  Region& add_view(const Tensor& view, Region& source, ViewStep step);
  // Notes that the trace has made the tensor, in memory that it may not have made.
  void add_tensor(const Tensor& tensor) { regions_of_[tensor.shared_impl()] = nullptr; }
  void assign(const Tensor& tensor, Region& region) { regions_of_[tensor.shared_impl()] = &region; }

  bool has(const Tensor& tensor) const { return regions_of_.contains(tensor.shared_impl()); }
  // The tensor must have been added.
  Region& region_of(const Tensor& tensor);
  // Null unless a tensor that had this owner was given a region.
  Region* last_region_of(const std::weak_ptr<TensorImpl>& owner) const;

  // The region's value, after all writes so far.
  Tensor value_of(Region& region);
  // `value` is of the graph, and broadcasts to the region.
  void write(Region& target, const Tensor& value);
  // Call when the storage of a constant may have changed.
  static void forget_constant(Memory& memory);

  // Those that it has been told of, and that still exist.
  Tensors live_tensors() const;
  // In the order of their making.
  std::deque<Memory>& memories() { return memories_; }

 private:
  Region& add_step(Region& source, ViewStep step);
  Region* retake(const TensorImpl& tensor, Region& whole, const std::vector<ViewStep>& steps);
  Region& find_by_strides(const TensorImpl& tensor, const Region* former);

  GraphBuilder& builder_;
  SymbolicSizes& sizes_;
  Refusal& refusal_;
  std::deque<Memory> memories_;
  std::deque<Region> regions_;
  // Weak keys keep an address from being reused.
  std::map<std::weak_ptr<TensorImpl>, Region*, std::owner_less<>> regions_of_;
  std::multimap<std::weak_ptr<Storage>, Memory*, std::owner_less<>> memories_of_;
};

// A tensor over the whole of the memory, whose storage must still exist.
Tensor tensor_over(const Memory& memory);

}  // namespace upslope::jit
