#include "jit/memory.h"

#include <algorithm>

#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope::jit {

bool Region::is_seen_by(const TensorImpl& tensor) const {
  return tensor.offset == offset && tensor.layout == layout &&
         tensor.storage == memory->storage.lock();
}

std::optional<std::vector<ViewStep>> Region::steps_from(const Region& ancestor) const {
  std::vector<ViewStep> steps;
  const Region* region = this;
  for (; region != &ancestor && region->source != nullptr; region = region->source)
    steps.push_back(region->step);
  std::ranges::reverse(steps);
  return region == &ancestor ? std::optional(std::move(steps)) : std::nullopt;
}

Tensor tensor_over(const Memory& memory) {
  return upslope::tensor_over(memory.storage.lock(), memory.whole().layout, memory.whole().offset);
}

Region& MemoryTable::add_memory(const Tensor& whole, Shape shape, Memory::Content content,
                                Tensor value) {
  const TensorImpl& impl = whole.impl();
  sizes_.keep_general(shape);
  Memory& memory = memories_.emplace_back(Memory{.storage = impl.storage, .content = content});
  Region& region = regions_.emplace_back(Region{.memory = &memory,
                                                .shape = std::move(shape),
                                                .layout = impl.layout,
                                                .offset = impl.offset,
                                                .value = std::move(value)});
  memory.regions.push_back(&region);
  memories_of_.emplace(impl.storage, &memory);
  assign(whole, region);
  return region;
}

// The new region's layout is left for the caller to fill in.
Region& MemoryTable::add_step(Region& source, ViewStep step) {
  const JitScope unguarded(nullptr);  // the plan checks what this leaves open
  const TensorType type{source.layout.dtype, sizes_.simplified(source.shape)};
  Shape shape = infer_types(*step.op, {&type, 1}, step.attrs)[0].shape;
  sizes_.keep_general(shape);
  return regions_.emplace_back(Region{.memory = source.memory,
                                      .shape = std::move(shape),
                                      .layout = {.dtype = type.dtype},
                                      .source = &source,
                                      .step = std::move(step)});
}

Region& MemoryTable::add_view(const Tensor& view, Region& source, ViewStep step) {
  Region& region = add_step(source, std::move(step));
  region.layout = view.impl().layout;
  region.offset = view.impl().offset;
  source.memory->regions.push_back(&region);
  assign(view, region);
  return region;
}

Region& MemoryTable::region_of(const Tensor& tensor) {
  Region*& region = regions_of_.at(tensor.shared_impl());
  if (region == nullptr || !region->is_seen_by(tensor.impl()))
    region = &find_by_strides(tensor.impl(), region);
  return *region;
}

Region* MemoryTable::last_region_of(const std::weak_ptr<TensorImpl>& owner) const {
  const auto found = regions_of_.find(owner);
  return found != regions_of_.end() ? found->second : nullptr;
}

// Null unless the steps, taken of `whole`, give just that tensor.
Region* MemoryTable::retake(const TensorImpl& tensor, Region& whole,
                            const std::vector<ViewStep>& steps) {
  const JitScope unseen(nullptr);
  View view{whole.layout, 0};
  for (const auto& [op, attrs] : steps) {
    const Attrs bound = attrs.bound(sizes_.examples());
    const TensorType type = view.layout.type();
    const auto next =
        op->view(view.layout, to_sizes(infer_types(*op, {&type, 1}, bound)[0].shape), bound);
    if (!next) return nullptr;
    view = {next->layout, view.offset + next->offset};
  }
  if (!have_same_elements(view.layout, tensor.layout) ||
      whole.offset + view.offset * static_cast<int64_t>(item_size(tensor.layout.dtype)) !=
          tensor.offset) {
    return nullptr;
  }
  Region* region = &whole;
  for (const ViewStep& step : steps) region = &add_step(*region, step);
  if (region == &whole && whole.layout != tensor.layout)
    region = &add_step(whole, {&kReshapeOp, {{"shape", whole.shape}}});
  region->layout = tensor.layout;
  region->offset = tensor.offset;
  return region;
}

// For a tensor that was laid over memory without a view operator, or has been moved to other memory
// from its `former` region.
Region& MemoryTable::find_by_strides(const TensorImpl& tensor, const Region* former) {
  const auto [first, end] = memories_of_.equal_range(tensor.storage);
  for (auto entry = first; entry != end; ++entry) {
    Region& whole = entry->second->whole();
    // The region whose elements were moved, and are now this memory.
    const Region* moved = former;
    while (moved != nullptr && moved->shape != whole.shape) moved = moved->source;
    if (moved != nullptr) {
      if (Region* region =
              retake(tensor, whole, former->steps_from(*moved).value_or(std::vector<ViewStep>())))
        return *region;
    }
    for (Region* region : former == nullptr ? entry->second->regions : std::vector<Region*>()) {
      if (region->is_seen_by(tensor) && product(region->shape) == product(whole.shape))
        return *region;
    }
  }
  // Strides are numbers, so this way fixes the sizes.
  for (auto entry = first; entry != end; ++entry) {
    Region* region = &entry->second->whole();
    const int64_t offset =
        (tensor.offset - region->offset) / static_cast<int64_t>(item_size(tensor.layout.dtype));
    const auto steps = steps_to_view(region->layout, tensor.layout, offset);
    if (!steps) continue;
    for (const Dim size : region->shape) sizes_.fix(size);
    for (const Dim size : former != nullptr ? former->shape : Shape{}) sizes_.fix(size);
    for (const ViewStep& step : *steps) region = &add_step(*region, step);
    region->layout = tensor.layout;
    region->offset = tensor.offset;
    return *region;
  }
  refusal_.raise("it uses a view whose strides it cannot follow; use a contiguous tensor");
}

Tensor MemoryTable::value_of(Region& region) {
  Memory& memory = *region.memory;
  const BuildingScope building(builder_);
  if (memory.content == Memory::Content::constant) {
    // The graph gets a copy, since the storage may yet be written to. NumPy may do so at any time.
    const Tensor whole = tensor_over(memory);
    if (whole.impl().storage->has_outside_writers()) forget_constant(memory);
    if (Tensor& value = memory.whole().value; !value.defined()) {
      const TracerScope now(nullptr);
      value = clone(mirror_on(cpu_device(), whole));
    }
  }
  std::vector<Region*> stale;
  for (Region* each = &region;
       each->source != nullptr && (!each->value.defined() || each->writes != memory.writes);
       each = each->source) {
    stale.push_back(each);
  }
  for (auto each = stale.rbegin(); each != stale.rend(); ++each) {
    Region& view = **each;
    view.value = call_one(*view.step.op, {view.source->value}, view.step.attrs);
    view.writes = memory.writes;
  }
  return region.value;
}

void MemoryTable::write(Region& target, const Tensor& value) {
  Memory& memory = *target.memory;
  const BuildingScope building(builder_);
  Tensor part = cast(value, target.layout.dtype);
  // It takes the symbolic shape of what fills it.
  if (std::exchange(memory.is_blank, false) && memory.regions.size() == 1 &&
      &target == &memory.whole() && sizes_.examples().apply(part.shape()) == target.shape) {
    target.shape = part.shape();
  }
  if (part.shape() != target.shape) part = expand(part, target.shape);
  for (Region* region = &target; region->source != nullptr; region = region->source) {
    const auto& [op, attrs] = region->step;
    Tensor source = value_of(*region->source);
    // Of the elements that an expand repeats, the write has chosen one.
    if (op == &kExpandOp && product(source.shape()) != product(part.shape()))
      refusal_.raise("it writes through an expanded tensor; write to a clone");
    part = write_through_view(*op, attrs, source, part);
  }
  const Tensor before = std::exchange(memory.whole().value, part);
  if (before.defined() && !is_traced(before)) memory.last_constant = before;
  memory.content = Memory::Content::pending;
  ++memory.writes;
}

Tensors MemoryTable::live_tensors() const {
  Tensors tensors;
  for (const auto& [owner, region] : regions_of_) {
    if (std::shared_ptr<TensorImpl> impl = owner.lock()) tensors.push_back(Tensor(std::move(impl)));
  }
  return tensors;
}

void MemoryTable::forget_constant(Memory& memory) {
  memory.whole().value = {};
  ++memory.writes;
}

}  // namespace upslope::jit
