#pragma once

#include "core/device.h"

namespace upslope {

// The device "meta", whose tensors have a type and a shape but no values. Operators on them only
// work out their results' shapes. `find_device` does not know it, since no model can run there.
Device& meta_device();

}  // namespace upslope
