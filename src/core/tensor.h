#pragma once

#include <memory>
#include <string>

#include "core/layout.h"
#include "core/storage.h"
#include "upslope/tensor.h"

namespace upslope {

namespace autograd {

class Node;

// One output of one recorded call.
struct Edge {
  std::shared_ptr<Node> node;
  size_t output = 0;

  bool operator==(const Edge&) const = default;
};

}  // namespace autograd

struct TensorImpl {
  // In a traced tensor the sizes are the codes of Dims, and there are no strides.
  Layout layout;

  std::shared_ptr<Storage> storage;
  int64_t offset = 0;  // in bytes

  // Set instead of the storage when the tensor is a value of a graph that is being built.
  uint64_t trace = 0;
  int32_t value = -1;
  // While eager code is exported, its tensors are traced proxies, and this holds the exporter's
  // record of one. A proxy's storage only tells which proxies share memory.
  std::shared_ptr<void> stands_for;

  // A plain number such as the 2 of `x * 2`, which does not widen the other operand's type.
  bool is_number = false;

  // Where the tensor's gradient goes. It has a node exactly if the tensor requires one.
  autograd::Edge history;
  // The node of a leaf whose requires_grad was turned off. Its hooks and older graphs still need
  // it.
  std::shared_ptr<autograd::Node> frozen;
  Tensor grad;
  bool retains_grad = false;

  // A view has the tensor that owns its memory as its base; its layout says how it was taken.
  std::shared_ptr<TensorImpl> base;
  // A base counts its recorded writes. A view whose count lags behind has a stale history.
  uint32_t recorded_writes = 0;
  // Set for a view whose history cannot be derived from its base's. It holds the reason, for error
  // messages, such as "was made under no_grad".
  std::shared_ptr<const std::string> view_origin;

  // The Python object that stands for this tensor, while there is one.
  void* wrapper = nullptr;

  bool is_stale() const { return base && base->recorded_writes != recorded_writes; }
  bool may_need_gradient() const { return history.node || is_stale(); }
};

inline bool is_traced(const Tensor& tensor) { return tensor.impl().trace != 0; }
TensorType type_of(const Tensor& tensor);

// These throw for a traced tensor.
const Layout& layout_of(const Tensor& tensor);
Address address_of(const Tensor& tensor);
// layout_of(), for a choice that changes no result, such as that of a kernel. Under jit it is the
// layout in this call, and it leaves symbolic sizes as they are.
const Layout& current_layout(const Tensor& tensor);

// `layout` must be dense.
Tensor allocate_tensor(Layout layout, Device& device = cpu_device());
Tensor tensor_over(std::shared_ptr<Storage> storage, Layout layout, int64_t offset = 0);
// The same elements, with no history.
Tensor alias_of(const Tensor& tensor);
// Makes `view`, which lies in the same storage, a view of `source` or of its base.
void set_base(const Tensor& view, const Tensor& source);
// A tensor over host memory that `owner` keeps alive. `first` is the element at index zero.
Tensor borrow_tensor(const void* first, Layout layout, std::shared_ptr<const void> owner,
                     Device& device = cpu_device());
Tensor traced_tensor(const TensorType& type, uint64_t trace, int32_t value);

// The CPU, for a traced tensor.
inline Device& device_of(const Tensor& tensor) {
  return is_traced(tensor) ? cpu_device() : tensor.impl().storage->device();
}
// Copies bytes between any two devices, and waits if the target is the CPU.
void transfer(Device& target, Address to, Device& source, Address from, size_t bytes);
// The tensor itself if it is on `device`. Otherwise a copy there, with the same strides and no
// history.
Tensor mirror_on(Device& device, const Tensor& tensor);

// The memory of a contiguous tensor on the CPU.
std::span<std::byte> bytes_of(const Tensor& tensor);

}  // namespace upslope
