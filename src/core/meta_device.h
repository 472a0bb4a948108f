#pragma once

#include "core/tensor.h"

namespace upslope {

// The device "meta", whose tensors have a type and a shape but no values. Operators on them only
// work out their results' shapes. `find_device` does not know it, since no model can run there.
Device& meta_device();

inline bool is_meta(const Tensor& tensor) { return &device_of(tensor) == &meta_device(); }

}  // namespace upslope
