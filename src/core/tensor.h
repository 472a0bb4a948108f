#pragma once

#include <memory>

#include "core/layout.h"
#include "core/storage.h"
#include "upslope/tensor.h"

namespace upslope {

struct TensorImpl {
  // In a traced tensor the sizes are the codes of Dims, and there are no strides.
  Layout layout;

  std::shared_ptr<Storage> storage;
  int64_t offset = 0;  // in bytes

  // Set instead of the storage when the tensor is a value of a graph that is being built.
  uint64_t trace = 0;
  int32_t value = -1;

  // A plain number such as the 2 of `x * 2`, which does not widen the other operand's type.
  bool is_number = false;
};

inline bool is_traced(const Tensor& tensor) { return tensor.impl().trace != 0; }
TensorType type_of(const Tensor& tensor);

// These throw for a traced tensor.
const Layout& layout_of(const Tensor& tensor);
Address address_of(const Tensor& tensor);

// `layout` must be dense.
Tensor allocate_tensor(Layout layout, Device& device = cpu_device());
Tensor tensor_over(std::shared_ptr<Storage> storage, Layout layout, int64_t offset = 0);
// A tensor over host memory that `owner` keeps alive. `first` is the element at index zero.
Tensor borrow_tensor(const void* first, Layout layout, std::shared_ptr<const void> owner);
Tensor traced_tensor(const TensorType& type, uint64_t trace, int32_t value);

// The memory of a contiguous tensor on the CPU.
std::span<std::byte> bytes_of(const Tensor& tensor);

}  // namespace upslope
