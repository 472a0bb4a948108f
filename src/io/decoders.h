#pragma once

#include <vector>

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

struct DecodedImage {
  Tensor pixels;              // uint8 [height, width, RGB], as stored
  std::vector<uint8_t> exif;  // from "Exif\0\0" on; empty if there is none
};

DecodedImage decode_jpeg(const SharedBytes& file);
DecodedImage decode_png(const SharedBytes& file);
DecodedImage decode_webp(const SharedBytes& file);
DecodedImage decode_bmp(const SharedBytes& file);

// Refuses sizes that a small damaged file could claim, before any memory is taken for them.
Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels);
// From RGBA to RGB.
Tensor on_white(const Tensor& rgba);
std::vector<uint8_t> with_exif_header(std::span<const uint8_t> chunk);

}  // namespace upslope
