// The decoder of each image format, and the helpers that they share. To load a picture from a
// file, use read_image().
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

struct PngInfo {
  int64_t height = 0;
  int64_t width = 0;
  int components = 0;  // 1 for grey or 3 for colour, and one more if it has transparency
};

PngInfo inspect_png(const SharedBytes& file);
// uint8 [height, width, RGBA].
Tensor decode_png_rgba(const SharedBytes& file);

// The EXIF orientation tag. 1, the default, means upright.
int orientation_of(const std::vector<uint8_t>& exif);
inline bool swaps_axes(int orientation) { return orientation >= 5 && orientation <= 8; }
// Turns pixels upright. Their first two axes are the height and width.
Tensor apply_orientation(Tensor pixels, int orientation);

// An uninitialised uint8 image. Refuses a huge size, which even a small damaged file can claim.
Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels);
// Converts RGBA to RGB, with a white background.
Tensor blend_onto_white(const Tensor& rgba);
// PNG and WebP store EXIF data without the "Exif\0\0" prefix that libexif expects. This adds it.
std::vector<uint8_t> with_exif_header(std::span<const uint8_t> chunk);

}  // namespace upslope
