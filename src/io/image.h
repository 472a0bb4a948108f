#pragma once

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

// An image as uint8 [height, width, RGB], turned upright as its EXIF data asks. What is
// transparent is shown on white.
Tensor read_image(const Path& path);

}  // namespace upslope
