// Whether tensors share memory, for code that writes to one while it reads another.
#pragma once

#include <utility>

#include "core/tensor.h"

namespace upslope {

// The addresses from a tensor's lowest byte to just past its highest.
std::pair<uintptr_t, uintptr_t> address_range(const TensorImpl& tensor);

// True if the bytes that they span meet, even where their elements interleave.
bool may_overlap(const Tensor& a, const Tensor& b);
// For each tensor, whether it may overlap any of the others. Some may be undefined.
std::vector<bool> find_overlapping(std::span<const Tensor> tensors);

// Whether both are contiguous, and are the very same elements.
bool is_same_buffer(const Tensor& a, const Tensor& b);

}  // namespace upslope
