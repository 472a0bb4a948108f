// Whether tensors share memory, for code that writes to one while it reads another.
#pragma once

#include <utility>

#include "core/tensor.h"

namespace upslope {

// The addresses from a tensor's lowest byte to just past its highest.
std::pair<uintptr_t, uintptr_t> address_range(const TensorImpl& tensor);

// True if the bytes that they span meet, even where their elements interleave.
bool may_overlap(const Tensor& a, const Tensor& b);

}  // namespace upslope
