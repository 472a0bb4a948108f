#pragma once

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

// Reads a JPEG, PNG, WebP or BMP file as uint8 [height, width, RGB], rotated as its EXIF data says.
// Transparent pixels are blended onto white.
Tensor read_image(const Path& path);

}  // namespace upslope
