// The decoder of each image format, and the helpers that they share. Use read_image() instead.
#pragma once

#include <vector>

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

struct DecodedImage {
  Tensor pixels;              // uint8 [height, width, RGB], before any EXIF rotation
  std::vector<uint8_t> exif;  // starts with "Exif\0\0"; empty if there is none
};

DecodedImage decode_jpeg(const SharedBytes& file);
DecodedImage decode_png(const SharedBytes& file);
DecodedImage decode_webp(const SharedBytes& file);
DecodedImage decode_bmp(const SharedBytes& file);

// An uninitialised uint8 image. Refuses a huge size, which even a small damaged file can claim.
Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels);
// Converts RGBA to RGB, with a white background.
Tensor blend_onto_white(const Tensor& rgba);
// PNG and WebP store EXIF data without the "Exif\0\0" prefix that libexif expects. This adds it.
std::vector<uint8_t> with_exif_header(std::span<const uint8_t> chunk);

}  // namespace upslope
